// Several plans, one after the other. Each is approved by itself, while it is on the screen.

import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Standing } from "../fleet/standing";
import { type Fleet, idOf } from "../fleet/store";
import { returnTo } from "../focus";
import { downstream, inOrder, relate, upstream } from "../graph/relations";
import { Attention } from "../object/attention";
import { Watched } from "../object/live";
import { PlanTab } from "../plan/tab";
import { go, useTitle } from "../router";
import { Badge, Empty, Loading, Notice } from "../ui";

export function reviewOf(queue: string[], at = 0): string {
  return `/inbox/review?objects=${queue.join(",")}&at=${at}`;
}

export function ReviewPage({ fleet, query }: { fleet: Fleet; query: URLSearchParams }): JSX.Element {
  useTitle("Review");
  const queue = (query.get("objects") ?? "")
    .split(",")
    .filter((id) => /^[a-z\d-]+\/[a-z\d][a-z\d.-]*$/.test(id));
  const at = Number(query.get("at")) || 0;
  const id = queue[at];
  // The digest of each plan that was approved here. The manager takes a moment to notice.
  const [approved, setApproved] = useState<Record<string, string | undefined>>({});
  const graph = useMemo(() => relate(fleet.objects), [fleet.objects]);
  const before = upstream(graph, id ? [id] : []);
  // Its apply can change this one's inputs, and so its plan.
  const awaited = queue.slice(0, at).find((other) => {
    const { state, plan } = fleet.byId.get(other) ?? {};
    return before.has(other) && (state === "running" || (plan && plan.digest === approved[other]));
  });
  // A dependant often gets its plan only once what it depends on has been applied.
  const behind = downstream(graph, queue);
  const mine = fleet.inbox?.filter((it) => it.matter === "plan" && it.turn === "mine");
  // Those that waited at the start were left out on purpose.
  const passedOver = useRef<string[] | undefined>(undefined);
  passedOver.current ??= mine?.map((it) => `${idOf(it)} ${it.subject}`);
  const later =
    mine?.filter((it) => !passedOver.current?.includes(`${idOf(it)} ${it.subject}`)).map(idOf) ?? [];
  const following = inOrder(
    graph,
    later.filter((other) => behind.has(other) && !queue.includes(other)),
  );
  const unapplied = queue
    .slice(0, at)
    .find((other) => before.has(other) && fleet.byId.get(other)?.state !== "ready");
  const [unawaited, setUnawaited] = useState<string>();
  useEffect(() => {
    if (!id && following[0]) go(reviewOf([...queue, following[0]], queue.length), true);
  }, [id, following[0]]);
  const next = () => {
    go(reviewOf(queue, at + 1));
    returnTo({ scroll: 0 });
  };
  const current = (id: string) => (
    <Watched key={id} id={id} isLossKnown={fleet.trouble !== undefined}>
      {({ object, rights }) => {
        const decided = (isApproved: boolean) => {
          if (isApproved) setApproved({ ...approved, [id]: object.status.plan?.saved?.digest });
          next();
        };
        return (
          <>
            <Attention id={id} object={object} rights={rights} tab="plan" />
            <PlanTab id={id} object={object} rights={rights} query={query} onDecided={decided} />
          </>
        );
      }}
    </Watched>
  );
  const content = () => {
    if (!fleet.coverage.complete) return <Loading />;
    if (awaited && unawaited !== id)
      return (
        <Notice tone="running">
          Its plan is shown once {awaited} has been applied. That may wait for more approvals, or for a change
          window.{" "}
          <button type="button" onClick={() => setUnawaited(id)}>
            Show it now
          </button>
        </Notice>
      );
    if (id)
      return (
        <>
          {unapplied && (
            <Notice tone="drifted">
              It depends on {unapplied}, which has not been applied. This plan may change.
            </Notice>
          )}
          {current(id)}
        </>
      );
    return (
      <Empty title="No plan is left to review">
        <p>If an object that depends on these gets one, it is shown here.</p>
        <a href="/inbox">Go to the inbox</a>
      </Empty>
    );
  };
  return (
    <>
      <div class="heading">
        <div>
          <p>
            <a href="/inbox">Inbox</a> / {id && `${at + 1} of ${queue.length}`}
          </p>
          <h1>{id ?? "Review"}</h1>
        </div>
        {id && (
          <button type="button" onClick={next}>
            Go to the next
          </button>
        )}
      </div>
      <nav class="queue" aria-label="The objects of this review, in order">
        {queue.map((other, place) => {
          const summary = fleet.byId.get(other);
          return (
            <a
              key={other}
              class="card"
              href={reviewOf(queue, place)}
              aria-current={place === at ? "step" : undefined}
            >
              {other} {summary ? <Standing of={summary} /> : <Badge state="waiting">Not listed</Badge>}
            </a>
          );
        })}
      </nav>
      {content()}
    </>
  );
}
