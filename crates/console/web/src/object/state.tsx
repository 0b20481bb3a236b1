// The versions of an object's state, and what differs between two.

import type { JSX } from "preact";
import { useGet } from "../api";
import { Table, useFirst } from "../lists";
import { Ago, Choice, Command, counted, Empty, Loading, Refusal } from "../ui";
import { words } from "./runs";

const FIRST_DIFFERENCES = 200;
const KINDS = { added: ["+", "create"], removed: ["−", "delete"], changed: ["~", "update"] };

interface Version {
  id: string;
  kind: string;
  serial: number;
  madeAt: string | null;
}

interface Difference {
  address: string;
  kind: keyof typeof KINDS;
  attributes: string[];
}

export function StateTab({
  id,
  version,
  query,
}: {
  id: string;
  version?: string;
  query: URLSearchParams;
}): JSX.Element {
  const { value, failure } = useGet<{ versions: Version[]; hidesKept: boolean }>(
    `objects/${id}/state`,
    version,
  );
  if (!value) return failure ? <Refusal failure={failure} /> : <Loading />;
  const versions = value.versions.toReversed();
  const [namespace, name] = id.split("/");
  const earlier = (than?: Version) => versions.find(({ serial }) => than && serial < than.serial);
  const to = query.get("to") ?? versions[0]?.id;
  const from = query.get("from") ?? earlier(versions.find((it) => it.id === to))?.id;
  const ids = versions.map((it) => it.id);
  return (
    <>
      {versions.length === 0 ? (
        <Empty title="The cluster has no version of its state" />
      ) : (
        <Table label="Versions" columns={["Serial", "Version", "Kind", "Made", "Changes"]}>
          {versions.map((it) => (
            <tr key={it.id}>
              <td>{it.serial}</td>
              <td>
                <code>{it.id}</code>
              </td>
              <td>{words(it.kind)}</td>
              <td>
                <Ago time={it.madeAt} />
              </td>
              <td>
                {earlier(it) && (
                  <a href={`/objects/${id}/state?to=${it.id}`} data-row>
                    Since serial {earlier(it)?.serial}
                  </a>
                )}
              </td>
            </tr>
          ))}
        </Table>
      )}
      <p class="hint">
        {value.hidesKept && "Only an administrator sees the manager's own copies. "}
        Versions in the archive are not listed here.{" "}
        <Command line={`nigari state versions ${name} -n ${namespace}`} /> can list them.
      </p>
      {versions.length > 1 && (
        <section class="card">
          <h2>Differences</h2>
          <div class="filters">
            <Choice name="from" label="From" all="From the serial before" values={ids} query={query} />
            <Choice name="to" label="To" all="To the latest" values={ids} query={query} />
          </div>
          {from && to ? (
            <Differences
              key={`${from} ${to}`}
              path={`objects/${id}/state/differences?${new URLSearchParams({ from, to })}`}
              version={version}
            />
          ) : (
            <p class="hint">No earlier serial is kept.</p>
          )}
        </section>
      )}
    </>
  );
}

function Differences({ path, version }: { path: string; version?: string }): JSX.Element {
  const { value, failure } = useGet<Difference[]>(path, version);
  const [shown, more] = useFirst(value ?? [], FIRST_DIFFERENCES);
  if (!value) return failure ? <Refusal failure={failure} /> : <Loading />;
  return (
    <>
      <p class="hint">
        {counted(value.length, "difference")}. Values are not shown, since any may be a secret.
      </p>
      <div class="lines">
        {shown.map(({ address, kind, attributes }) => (
          <div key={address} class={KINDS[kind][1]}>
            <span class="sign">{KINDS[kind][0]}</span>
            {address}
            {attributes.length > 0 && ` (${attributes.join(", ")})`}
          </div>
        ))}
      </div>
      {more}
    </>
  );
}
