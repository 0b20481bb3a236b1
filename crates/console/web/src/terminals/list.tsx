import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call, useGet } from "../api";
import { go, useTitle } from "../router";
import type { RecordingSpec, TerminalRow } from "../types";
import { Ago, Badge, Dialog, Empty, Loading, Notice, Refusal, submitted, useAction, useNow } from "../ui";

const REFRESH_MS = 5000;
const MAX_RECORDINGS = 200;

export function TerminalsPage({ namespace }: { namespace: string }): JSX.Element {
  useTitle("Terminals");
  const now = useNow(REFRESH_MS);
  const [isOpening, setOpening] = useState(false);
  const { value: terminals, failure } = useGet<TerminalRow[]>(`terminals/${namespace}`, now);
  return (
    <>
      <div class="heading">
        <div>
          <h1>Terminals</h1>
          <p>Short-lived shells. Their access ends when they do.</p>
        </div>
        <form
          class="actions"
          onSubmit={(event) => go(`/terminals/${encodeURIComponent(submitted(event).namespace ?? "")}`)}
        >
          <label class="inline">
            Namespace <input name="namespace" key={namespace} defaultValue={namespace} />
          </label>
          <button type="button" class="primary" onClick={() => setOpening(true)}>
            Open a terminal
          </button>
        </form>
      </div>
      {failure && <Refusal failure={failure} />}
      {!failure && !terminals && <Loading />}
      {terminals?.length === 0 && (
        <Empty title={`No Terminal is open in ${namespace}`}>
          <p>
            Open one here, or with <code>nigari terminal open</code>.
          </p>
        </Empty>
      )}
      {!!terminals?.length && (
        <table class="card listing">
          <thead>
            <tr>
              <th>Terminal</th>
              <th>State</th>
              <th>Opened by</th>
              <th>Works in</th>
              <th>Opened</th>
            </tr>
          </thead>
          <tbody>
            {terminals.map((it) => (
              <tr key={it.name}>
                <td>
                  <a href={`/terminals/${namespace}/${it.name}`}>{it.name}</a>
                </td>
                <td>
                  <Badge state={it.ready ? "ready" : "waiting"}>
                    {it.ready ? "Ready" : (it.message ?? "Starting")}
                  </Badge>
                </td>
                <td>{it.user}</td>
                <td>{it.target}</td>
                <td>
                  <Ago time={it.createdAt} />
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
      <Recordings namespace={namespace} version={terminals?.length} />
      {isOpening && <Open namespace={namespace} onClose={() => setOpening(false)} />}
    </>
  );
}

function Recordings({ namespace, version }: { namespace: string; version?: number }): JSX.Element | null {
  const { value } = useGet<{ name: string; spec: RecordingSpec }[]>(`recordings/${namespace}`, version);
  if (!value?.length) return null;
  const latest = value
    .toSorted((a, b) => b.spec.startedAt.localeCompare(a.spec.startedAt))
    .slice(0, MAX_RECORDINGS);
  return (
    <>
      <h2 class="section">
        Recordings{value.length > latest.length && `: the latest ${latest.length} of ${value.length}`}
      </h2>
      <table class="card listing">
        <thead>
          <tr>
            <th>Terminal</th>
            <th>Opened by</th>
            <th>Worked in</th>
            <th>Opened</th>
            <th>Kept until</th>
          </tr>
        </thead>
        <tbody>
          {latest.map(({ name, spec }) => (
            <tr key={name}>
              <td>
                <a href={`/recordings/${namespace}/${name}`}>{spec.terminal}</a>{" "}
                {spec.truncated && <span class="mark">cut short</span>}
              </td>
              <td>{spec.user}</td>
              <td>{spec.targetNamespace}</td>
              <td>
                <Ago time={spec.startedAt} />
              </td>
              <td>{new Date(spec.expiresAt).toLocaleDateString()}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}

function Open({ namespace, onClose }: { namespace: string; onClose(): void }): JSX.Element {
  const { isBusy, failure, act } = useAction();
  const open = (event: SubmitEvent) => {
    const { role = "view", everywhere, ...rest } = submitted(event);
    const description = { ...rest, [everywhere ? "clusterRole" : "role"]: [role] };
    act(() =>
      call<TerminalRow>("POST", `terminals/${namespace}`, description).then(({ name }) =>
        go(`/terminals/${namespace}/${name}`),
      ),
    );
  };
  return (
    <Dialog
      title="Open a terminal"
      onClose={onClose}
      action={
        <button type="submit" form="open" class="primary" disabled={isBusy}>
          Open
        </button>
      }
    >
      <form id="open" class="fields" onSubmit={open}>
        <label>
          Namespace to work in <input name="targetNamespace" placeholder="default" />
        </label>
        <label>
          ClusterRole to hold there <input name="role" placeholder="view" />
        </label>
        <label class="inline">
          <input name="everywhere" type="checkbox" /> Hold it in the whole cluster
        </label>
        <details>
          <summary>Image and credentials</summary>
          <label>
            Image <input name="image" placeholder="The installation's" />
          </label>
          <label>
            Credential for the pod <input name="host" placeholder="terminal, shoot:NAME or secret:NAME" />
          </label>
          <label>
            Credential for the target <input name="target" placeholder="The same" />
          </label>
        </details>
      </form>
      {failure && <Notice tone="failed">{failure.message}</Notice>}
    </Dialog>
  );
}
