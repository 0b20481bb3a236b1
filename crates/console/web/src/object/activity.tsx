// Who did what: from the Runs, which last, and from the Events, which tell more and expire.

import type { JSX } from "preact";
import { useGet } from "../api";
import { Table, useFirst } from "../lists";
import type { Run } from "../types";
import { Ago, Badge, Empty, Excerpt, inWords, Loading, Notice } from "../ui";
import type { Live } from "./live";
import { words } from "./runs";

const FIRST_DEEDS = 50;

interface Happening {
  at: string;
  reason: string | null;
  message: string | null;
  isWarning: boolean;
}

interface Deed {
  at: string;
  what: string;
  who?: string;
  details: string;
  isWarning?: boolean;
  run?: string;
}

function deedOf({ name, createdAt, spec, status }: Run): Deed {
  const { approvers = [], reasons = [], authors = [] } = status.review ?? {};
  const approvedBy = approvers.length > 0 ? approvers.join(", ") : status.approvedBy;
  const who = [
    approvedBy && `Approved by ${approvedBy}`,
    spec.requestedBy && `Asked for by ${spec.requestedBy}`,
    authors.length > 0 && `Written by ${authors.join(", ")}`,
  ];
  const details = [
    status.changes && ["Applied", "Planned"].includes(status.result ?? "")
      ? `${status.plan ?? "A plan"} (${inWords(status.changes)})`
      : status.message?.split("\n")[0],
    ...reasons.map(({ user, reason }) => `${user}: “${reason}”`),
  ];
  return {
    at: status.finishedAt ?? createdAt,
    what: words(status.result ?? "Running"),
    who: who.filter(Boolean).join(". "),
    details: details.filter(Boolean).join("\n"),
    isWarning: status.result === "Failed",
    run: name,
  };
}

export function ActivityTab({ id, live }: { id: string; live: Live }): JSX.Element {
  const { runs, runsRefused, object } = live;
  const events = useGet<Happening[]>(`objects/${id}/events`, object);
  const told = (events.value ?? []).map(
    ({ at, reason, message, isWarning }): Deed => ({
      at,
      what: words(reason?.replace(/^(Terraform|TFExec)/, "") ?? ""),
      details: message ?? "",
      isWarning,
    }),
  );
  const all = [...(runs ?? []).map(deedOf), ...told].sort((a, b) => Date.parse(b.at) - Date.parse(a.at));
  const [deeds, more] = useFirst(all, FIRST_DEEDS);
  const isWhole = (runs || runsRefused) && (events.value || events.failure);
  return (
    <>
      {runsRefused && <Notice tone="waiting">Runs may be missing. {runsRefused}.</Notice>}
      {events.failure && <Notice tone="waiting">Events are missing. {events.failure.message}.</Notice>}
      {deeds.length === 0 && (isWhole ? <Empty title="Nothing is on record" /> : <Loading />)}
      {deeds.length > 0 && (
        <Table label="Activity" columns={["When", "What", "Who", "Details"]}>
          {deeds.map(({ at, what, who, details, isWarning, run }, place) => (
            <tr key={run ?? place}>
              <td>
                <Ago time={at} />
              </td>
              <td>
                <Badge state={isWarning ? "failed" : "waiting"}>{what}</Badge>
              </td>
              <td>{who}</td>
              <td class="verbatim">
                <Excerpt text={details} />{" "}
                {run && (
                  <a href={`/objects/${id}/runs/${run}`} data-row>
                    {run}
                  </a>
                )}
              </td>
            </tr>
          ))}
        </Table>
      )}
      {more}
    </>
  );
}
