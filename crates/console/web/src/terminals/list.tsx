import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call } from "../api";
import { Table } from "../lists";
import { usePolled } from "../polling";
import { go, useTitle } from "../router";
import { Ago, Badge, Dialog, Empty, Loading, Notice, Refusal, submitted, useAction } from "../ui";
import { NamespaceField } from "./namespace";
import { Recordings } from "./recordings";
import type { TerminalRow } from "./types";

const REFRESH_MS = 3000;

function State({ terminal }: { terminal: TerminalRow }): JSX.Element {
  if (terminal.closing) return <Badge state="waiting">Closing. Its access has not gone yet</Badge>;
  if (terminal.ready) return <Badge state="ready" />;
  return <Badge state="waiting">{terminal.message ?? "Starting"}</Badge>;
}

export function TerminalsPage({
  namespace,
  query,
}: {
  namespace: string;
  query: URLSearchParams;
}): JSX.Element {
  useTitle("Terminals");

  const [isOpening, setOpening] = useState(false);
  const { value: terminals, failure } = usePolled<TerminalRow[]>(`terminals/${namespace}`, REFRESH_MS);
  return (
    <>
      <div class="heading">
        <div>
          <h1>Terminals</h1>
          <p>Short-lived shells. Their access ends when they do.</p>
        </div>
        <NamespaceField
          section="terminals"
          namespace={namespace}
          action="Open a terminal"
          onAction={() => setOpening(true)}
        />
      </div>
      {failure && <Refusal failure={failure} />}
      {!failure && !terminals && <Loading />}
      {terminals?.length === 0 && (
        <Empty title={`No Terminal is open in ${namespace}`}>
          <p>
            Open one here, or with <code>nigari terminal open</code>. For roles that you do not have,{" "}
            <a href={`/access/${namespace}`}>ask for access</a>.
          </p>
        </Empty>
      )}
      {!!terminals?.length && (
        <Table label="Terminals" columns={["Terminal", "State", "Opened by", "Roles", "Opened"]}>
          {terminals.map((it) => (
            <tr key={it.name}>
              <td>
                <a href={`/terminals/${namespace}/${it.name}`}>{it.name}</a>
              </td>
              <td>
                <State terminal={it} />
              </td>
              <td>{it.user}</td>
              <td>{it.roles.join(", ") || `None, in ${it.target}`}</td>
              <td>
                <Ago time={it.createdAt} />
              </td>
            </tr>
          ))}
        </Table>
      )}
      <Recordings namespace={namespace} query={query} />
      {isOpening && <Open namespace={namespace} onClose={() => setOpening(false)} />}
    </>
  );
}

function fieldsOf(form: HTMLFormElement): Record<string, string> {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  return Object.fromEntries(fields.filter(([, value]) => value));
}

function Open({ namespace, onClose }: { namespace: string; onClose(): void }): JSX.Element {
  const { isBusy, failure, act } = useAction();
  const [fields, setFields] = useState<Record<string, string>>({});
  const place = fields.everywhere
    ? "the whole cluster"
    : `the namespace ${fields.targetNamespace ?? "default"}`;
  const open = (event: SubmitEvent) => {
    const { role = "view", targetNamespace = "default", everywhere, ...rest } = submitted(event);
    const description = { ...rest, targetNamespace, [everywhere ? "clusterRole" : "role"]: [role] };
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
      <form
        id="open"
        class="fields"
        onSubmit={open}
        onInput={(event) => setFields(fieldsOf(event.currentTarget))}
      >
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
      <p role="status">
        The shell holds <b>{fields.role ?? "view"}</b> in <b>{place}</b>
        {(fields.target ?? fields.host) ? `, by way of ${fields.target ?? fields.host}` : ""}. Its Terminal is
        kept in {namespace}.
      </p>
      {failure && <Notice tone="failed">{failure.message}</Notice>}
    </Dialog>
  );
}
