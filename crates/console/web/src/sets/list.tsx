import type { JSX } from "preact";
import { Blind, Reach } from "../fleet/reach";
import { type Fleet, namespaceOf } from "../fleet/store";
import { Table, useFirst } from "../lists";
import { go, useTitle } from "../router";
import { Badge, Empty, Loading, Prose } from "../ui";
import { outlook, readiness } from "./types";

const FIRST_SETS = 100;

export function SetsPage({ fleet, namespace }: { fleet: Fleet; namespace: string }): JSX.Element {
  useTitle("Sets");
  const { byId, coverage } = fleet.sets;
  const all = [...byId.values()].sort((a, b) => (a.id < b.id ? -1 : 1));
  const [sets, more] = useFirst(
    all.filter(({ id }) => !namespace || namespaceOf(id) === namespace),
    FIRST_SETS,
  );
  const namespaces = new Set(["", ...all.map(({ id }) => namespaceOf(id)), namespace]);
  const isUnseen = namespace && coverage.namespaces && !coverage.namespaces.includes(namespace);
  const nothing = () => {
    if (!coverage.complete) return <Loading />;
    if (coverage.blind || isUnseen) return <Blind kind={namespace ? `sets of ${namespace}` : "sets"} />;
    return (
      <Empty
        title={`There is no set in ${namespace || (coverage.namespaces ? "these namespaces" : "any namespace")}`}
      >
        <p>
          <code>nigari set init</code> writes one for a repository.
        </p>
      </Empty>
    );
  };
  return (
    <>
      <div class="heading">
        <div>
          <h1>Sets</h1>
          <p>A repository's stacks, stage by stage.</p>
        </div>
        <select
          aria-label="Namespace"
          value={namespace}
          onChange={(event) => go(`/sets/${event.currentTarget.value}`)}
        >
          {[...namespaces].map((name) => (
            <option key={name} value={name}>
              {name || "All namespaces"}
            </option>
          ))}
        </select>
      </div>
      <Reach fleet={fleet} coverage={coverage} />
      {sets.length === 0 ? (
        nothing()
      ) : (
        <Table label="Sets" columns={["Set", "State", "Message"]}>
          {sets.map((set) => {
            const { reason, message } = readiness(set);
            const [state, words] = outlook(reason);
            return (
              <tr key={set.id}>
                <td>
                  <a href={`/sets/${set.id}`} data-row>
                    {set.id}
                  </a>
                </td>
                <td>
                  <Badge state={state}>{words}</Badge>
                </td>
                <td>
                  <Prose text={message} />
                </td>
              </tr>
            );
          })}
        </Table>
      )}
      {more}
    </>
  );
}
