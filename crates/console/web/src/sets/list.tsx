import type { JSX } from "preact";
import { useGet } from "../api";
import { go, useTitle } from "../router";
import { Badge, Empty, Loading, Refusal, shorten, submitted, useNow } from "../ui";
import { outlook, readiness, type SetSummary } from "./types";

const REFRESH_MS = 3000;

export function SetsPage({ namespace }: { namespace: string }): JSX.Element {
  useTitle("Sets");
  const { value, failure } = useGet<{ namespace: string | null; sets: SetSummary[] }>(
    `sets?namespace=${namespace}`,
    useNow(REFRESH_MS),
  );
  const place = value?.namespace ?? "any namespace";
  return (
    <>
      <div class="heading">
        <div>
          <h1>Sets</h1>
          <p>{value?.namespace ? `Only those in ${place}.` : "A repository's stacks, stage by stage."}</p>
        </div>
        <form
          class="actions"
          onSubmit={(event) => go(`/sets/${encodeURIComponent(submitted(event).namespace ?? "")}`)}
        >
          <label class="inline">
            Namespace <input name="namespace" key={namespace} defaultValue={namespace} placeholder="All" />
          </label>
        </form>
      </div>
      {failure && <Refusal failure={failure} />}
      {!failure && !value && <Loading />}
      {value?.sets.length === 0 && (
        <Empty title={`There is no set in ${place}`}>
          <p>
            <code>nigari set init</code> writes one for a repository.
          </p>
        </Empty>
      )}
      {!!value?.sets.length && (
        <table class="card listing">
          <thead>
            <tr>
              <th>Set</th>
              <th>State</th>
              <th>Message</th>
            </tr>
          </thead>
          <tbody>
            {value.sets.map((set) => {
              const { reason, message } = readiness(set);
              const [state, words] = outlook(reason);
              return (
                <tr key={set.id}>
                  <td>
                    <a href={`/sets/${set.id}`}>{set.id}</a>
                  </td>
                  <td>
                    <Badge state={state}>{words}</Badge>
                  </td>
                  <td>{shorten(message)}</td>
                </tr>
              );
            })}
          </tbody>
        </table>
      )}
    </>
  );
}
