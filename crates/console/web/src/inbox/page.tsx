// What waits for the person.

import type { JSX } from "preact";
import { type RequestRow, Requests } from "../access/page";
import { Filters, isFiltered, matcher } from "../fleet/filters";
import { Blind, Reach } from "../fleet/reach";
import { type Fleet, idOf } from "../fleet/store";
import type { Polled } from "../polling";
import { useTitle } from "../router";
import { counted, Loading } from "../ui";
import { Decided, Doubts, Others, Plans, type SectionProps, Stages, Troubled } from "./sections";

/** From the top of the page. One that has nothing to list shows nothing. */
const SECTIONS: ((props: SectionProps) => JSX.Element | null)[] = [
  Doubts,
  Plans,
  Stages,
  Decided,
  Troubled,
  Others,
];

export function InboxPage({
  fleet,
  access,
  query,
}: {
  fleet: Fleet;
  access: Polled<RequestRow[]>;
  query: URLSearchParams;
}): JSX.Element {
  const matches = matcher(query);
  const items = fleet.inbox?.filter((item) =>
    matches(
      (item.matter === "stage" ? undefined : fleet.byId.get(idOf(item))) ?? {
        id: idOf(item),
        message: item.why,
      },
    ),
  );

  const requests =
    access.value?.filter((it) =>
      matches({ id: `${it.namespace}/${it.name}`, message: `${it.requester} ${it.wish} ${it.reason}` }),
    ) ?? [];
  const mine = (items?.filter(({ turn }) => turn === "mine").length ?? 0) + requests.length;
  useTitle(mine ? `(${mine}) Inbox` : "Inbox");
  const unseenSets = Object.keys(fleet.sets.coverage.problems).some(
    (it) => !Object.hasOwn(fleet.coverage.problems, it),
  );
  return (
    <>
      <div class="heading">
        <div>
          <h1>Inbox</h1>
          <p>
            {items &&
              `${mine ? counted(mine, "decision") : "No decision"} ${mine > 1 ? "wait" : "waits"} for you`}
            {items && isFiltered(query) && ", among what your filters leave"}
          </p>
        </div>
        <Filters fleet={fleet} query={query} />
      </div>
      <Reach fleet={fleet} coverage={fleet.coverage} />
      {unseenSets && (
        <p class="hint">
          Stages may be missing. <a href="/sets">The page of sets</a> says why.
        </p>
      )}
      {fleet.inboxTrouble && (
        <p class="hint" role="status">
          The inbox may be out of date. {fleet.inboxTrouble}.
        </p>
      )}
      {access.failure && <p class="hint">Requests for access may be missing: {access.failure.message}</p>}
      {requests.length > 0 && (
        <section class="matters" aria-label="Access">
          <div class="heading">
            <h2>Requests for access ({requests.length})</h2>
          </div>
          <Requests rows={requests} onChange={access.reload} />
        </section>
      )}
      {fleet.coverage.blind && <Blind kind="objects" />}
      {items ? (
        SECTIONS.map((Section, place) => (
          <Section key={place} fleet={fleet} items={items} matches={matches} />
        ))
      ) : (
        <Loading />
      )}
    </>
  );
}
