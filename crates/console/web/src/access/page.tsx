// Asking for access, and deciding on what others ask for.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call } from "../api";
import { Table } from "../lists";
import { usePolled } from "../polling";
import { go, useTitle } from "../router";
import { NamespaceField } from "../terminals/namespace";
import type { State } from "../types";
import { Ago, Badge, Dialog, Empty, Loading, Notice, Refusal, submitted, useAction } from "../ui";

const REFRESH_MS = 2000;
const MAX_SHOWN = 200;

type Phase = "Pending" | "Granted" | "Denied" | "Revoked" | "Expired";
type Verdict = "Approve" | "Deny" | "Revoke";

export interface RequestRow {
  namespace: string;
  name: string;
  uid: string;
  requester: string;
  wish: string;
  duration: string;
  reason: string;
  createdAt: string;
  standing: { phase: Phase; message: string; until?: string };
  isMine: boolean;
  waitsForMe: boolean;
  isApprover: boolean;
}

const TONES: Record<Phase, State> = {
  Pending: "approval",
  Granted: "ready",
  Denied: "failed",
  Revoked: "suspended",
  Expired: "suspended",
};
const isOpen = ({ standing }: RequestRow) => standing.phase === "Pending" || standing.phase === "Granted";

export function AccessPage({ namespace }: { namespace: string }): JSX.Element {
  useTitle("Access");
  const [isAsking, setAsking] = useState(false);
  const { value, failure, reload } = usePolled<RequestRow[]>(`access/${namespace}`, REFRESH_MS);
  const shown = value?.toSorted((a, b) => Number(isOpen(b)) - Number(isOpen(a))).slice(0, MAX_SHOWN);

  return (
    <>
      <div class="heading">
        <div>
          <h1>Access</h1>
          <p>Roles that are asked for, approved by somebody else, and end.</p>
        </div>
        <NamespaceField
          section="access"
          namespace={namespace}
          action="Ask for access"
          onAction={() => setAsking(true)}
        />
      </div>
      {failure && <Refusal failure={failure} />}
      {!failure && !value && <Loading />}
      {value?.length === 0 && (
        <Empty title={`Nobody has asked in ${namespace}`}>
          <p>
            Ask here, or with <code>nigari shell</code>.
          </p>
        </Empty>
      )}
      {!!shown?.length && <Requests rows={shown} onChange={reload} />}
      {value && value.length > MAX_SHOWN && (
        <p class="hint">
          These are {MAX_SHOWN} of {value.length}, the open ones first.
        </p>
      )}
      {isAsking && (
        <Ask
          namespace={namespace}
          onClose={() => {
            setAsking(false);
            reload();
          }}
        />
      )}
    </>
  );
}

export function Requests({ rows, onChange }: { rows: RequestRow[]; onChange(): void }): JSX.Element {
  const [deciding, setDeciding] = useState<[RequestRow, Verdict]>();
  const { isBusy, failure, act } = useAction();
  const open = ({ namespace, name }: RequestRow) =>
    act(() =>
      call<{ name: string }>("POST", `access/${namespace}/${name}/terminal`).then((it) =>
        go(`/terminals/${namespace}/${it.name}`),
      ),
    );
  const button = (row: RequestRow, verdict: Verdict) => (
    <button
      type="button"
      class={verdict === "Approve" ? "primary" : ""}
      onClick={() => setDeciding([row, verdict])}
    >
      {verdict}
    </button>
  );
  return (
    <>
      {failure && <Notice tone="failed">{failure.message}</Notice>}
      <Table label="Requests" columns={["Who", "Asks for", "State", "Next"]}>
        {rows.map((it) => (
          <tr key={it.uid}>
            <td>
              {it.requester}
              <p class="hint">
                <Ago time={it.createdAt} />
              </p>
            </td>
            <td>
              {it.wish}, for {it.duration}
              <p class="hint">{it.reason}</p>
            </td>
            <td>
              <Badge state={TONES[it.standing.phase]}>{it.standing.phase}</Badge>
              <p class="hint">
                {it.standing.message}
                {it.standing.phase === "Granted" &&
                  `, until ${new Date(it.standing.until ?? "").toLocaleString()}`}
              </p>
            </td>
            <td>
              <div class="actions">
                {it.isMine && it.standing.phase === "Granted" && (
                  <button type="button" class="primary" disabled={isBusy} onClick={() => open(it)}>
                    Open a shell
                  </button>
                )}
                {it.waitsForMe && button(it, "Approve")}
                {it.waitsForMe && button(it, "Deny")}
                {isOpen(it) && !it.waitsForMe && (it.isMine || it.isApprover) && button(it, "Revoke")}
              </div>
            </td>
          </tr>
        ))}
      </Table>
      {deciding && (
        <Decide
          row={deciding[0]}
          verdict={deciding[1]}
          onClose={() => {
            setDeciding(undefined);
            onChange();
          }}
        />
      )}
    </>
  );
}

function Decide({
  row,
  verdict,
  onClose,
}: {
  row: RequestRow;
  verdict: Verdict;
  onClose(): void;
}): JSX.Element {
  const { isBusy, failure, act } = useAction();
  const decide = (event: SubmitEvent) => {
    const body = { ...submitted(event), uid: row.uid, verdict };
    act(() => call("POST", `access/${row.namespace}/${row.name}/decide`, body).then(onClose));
  };
  return (
    <Dialog
      title={`${verdict} the request of ${row.requester}`}
      onClose={onClose}
      action={
        <button type="submit" form="decide" class="primary" disabled={isBusy}>
          {verdict} it
        </button>
      }
    >
      <p>
        <b>{row.wish}</b>, for {row.duration}: {row.reason}
      </p>
      <form id="decide" class="fields" onSubmit={decide}>
        <label>
          A reason, for the record <input name="reason" maxLength={1024} />
        </label>
      </form>
      {failure && <Notice tone="failed">{failure.message}</Notice>}
    </Dialog>
  );
}

function Ask({ namespace, onClose }: { namespace: string; onClose(): void }): JSX.Element {
  const { isBusy, failure, act } = useAction();
  const [isEverywhere, setEverywhere] = useState(false);
  const ask = (event: SubmitEvent) => {
    const { role = "", targetNamespace, duration = "1h", reason = "" } = submitted(event);
    const spec = {
      roles: role.split(/[\s,]+/).filter(Boolean),
      namespace: isEverywhere ? undefined : (targetNamespace ?? ""),
      duration,
      reason,
    };
    act(() => call("POST", `access/${namespace}`, spec).then(onClose));
  };
  return (
    <Dialog
      title="Ask for access"
      onClose={onClose}
      action={
        <button type="submit" form="ask" class="primary" disabled={isBusy}>
          Send the request
        </button>
      }
    >
      <form id="ask" class="fields" onSubmit={ask}>
        <label>
          ClusterRoles <input name="role" required placeholder="admin" />
        </label>
        <label>
          Namespace to hold them in <input name="targetNamespace" required disabled={isEverywhere} />
        </label>
        <label class="inline">
          <input type="checkbox" checked={isEverywhere} onChange={() => setEverywhere(!isEverywhere)} /> Hold
          them in the whole cluster
        </label>
        <label>
          For how long <input name="duration" placeholder="1h" />
        </label>
        <label>
          Why <input name="reason" required maxLength={1024} />
        </label>
      </form>
      <p>The shell is recorded, and may be watched.</p>
      {failure && <Notice tone="failed">{failure.message}</Notice>}
    </Dialog>
  );
}
