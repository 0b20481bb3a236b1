import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Standing } from "../fleet/standing";
import { type Fleet, type Item, idOf, linkTo } from "../fleet/store";
import { inOrder, relate } from "../graph/relations";
import { Reject, Withdraw } from "../plan/decisions";
import { type Asked, Confirm } from "../sets/move";
import type { Summary } from "../types";
import { Counts, counted } from "../ui";
import { reviewOf } from "./review";
import { Entry, Section } from "./section";

/** The ids go into an address, which servers and proxies limit. */
const MAX_REVIEWED = 50;
const RIGHTS: Record<Item["matter"], string> = {
  doubt: "the right to patch terraforms",
  plan: "the right to create approvals, and a place among those whom its guards ask for",
  stage: "the right to create promotions",
};

export interface SectionProps {
  fleet: Fleet;
  /** Those that pass the page's filters. */
  items: Item[];
  /** The page's filters. */
  matches(object: Summary): boolean;
}

const keyOf = (item: Item): string => `${item.matter} ${idOf(item)} ${item.subject}`;
const mine = (items: Item[], matter: Item["matter"]) =>
  items.filter((it) => it.matter === matter && it.turn === "mine");

function about(item: Item): { name: string; href: string; why: string } {
  const hrefs = {
    doubt: `/objects/${idOf(item)}`,
    plan: `/objects/${idOf(item)}/plan`,
    stage: `/sets/${idOf(item)}`,
  };
  return { name: idOf(item), href: hrefs[item.matter], why: item.why };
}

/** The plan that the item tells of, unless the list of objects has moved on. */
function planOf(fleet: Fleet, item: Item): Summary["plan"] | undefined {
  const plan = fleet.byId.get(idOf(item))?.plan;
  return plan?.id === item.subject ? plan : undefined;
}

export function Doubts({ items }: SectionProps): JSX.Element | null {
  return (
    <Section title="Applies that were cut off" items={mine(items, "doubt")}>
      {(item) => (
        <Entry key={keyOf(item)} {...about(item)}>
          <a class="button" href={about(item).href}>
            Settle
          </a>
        </Entry>
      )}
    </Section>
  );
}

export function Plans({ fleet, items }: SectionProps): JSX.Element | null {
  const [left, setLeft] = useState<string[]>([]);
  const [rejecting, setRejecting] = useState<{ id: string; plan: NonNullable<Summary["plan"]> }>();
  const graph = useMemo(() => relate(fleet.objects.filter((it) => it.pullRequest === null)), [fleet.objects]);
  const byId = new Map(mine(items, "plan").map((item) => [idOf(item), item]));
  const ordered = inOrder(graph, [...byId.keys()]);
  const chosen = ordered.filter((id) => !left.includes(id)).slice(0, MAX_REVIEWED);
  const review = chosen.length > 0 && (
    <a class="button primary" href={reviewOf(chosen)}>
      Review {counted(chosen.length, "plan")}
    </a>
  );
  return (
    <>
      <Section title="Plans" items={ordered.flatMap((id) => byId.get(id) ?? [])} action={review}>
        {(item) => {
          const [id, plan] = [idOf(item), planOf(fleet, item)];
          const toggle = () => setLeft(left.includes(id) ? left.filter((it) => it !== id) : [...left, id]);
          const box = (
            <input
              type="checkbox"
              aria-label={`Review ${id}`}
              checked={!left.includes(id)}
              onChange={toggle}
            />
          );
          return (
            <Entry key={id} lead={box} {...about(item)}>
              <Counts changes={plan?.changes} />
              <button
                type="button"
                aria-label={`Reject the plan of ${id}`}
                disabled={!plan}
                onClick={() => plan && setRejecting({ id, plan })}
              >
                Reject
              </button>
            </Entry>
          );
        }}
      </Section>
      {rejecting && <Reject {...rejecting} onClose={() => setRejecting(undefined)} />}
    </>
  );
}

export function Stages({ fleet, items }: SectionProps): JSX.Element | null {
  const [moving, setMoving] = useState<{ id: string; asked: Asked }>();
  return (
    <>
      <Section title="Stages" items={mine(items, "stage")}>
        {(item) => {
          const stage = fleet.sets.byId
            .get(idOf(item))
            ?.status.stages?.find(({ name }) => name === item.subject);
          const to = stage?.offered;
          return (
            <Entry key={keyOf(item)} {...about(item)}>
              {stage && to && (
                <button
                  type="button"
                  class="primary"
                  onClick={() => setMoving({ id: idOf(item), asked: { stage, to, kind: "on" } })}
                >
                  Promote {stage.name}
                </button>
              )}
            </Entry>
          );
        }}
      </Section>
      {moving && <Confirm {...moving} onClose={() => setMoving(undefined)} />}
    </>
  );
}

export function Decided({ fleet, items }: SectionProps): JSX.Element | null {
  return (
    <Section title="Decided by you" items={items.filter(({ turn }) => turn === "decided")}>
      {(item) => {
        const plan = planOf(fleet, item);
        return (
          <Entry key={keyOf(item)} {...about(item)}>
            {plan && <Withdraw id={idOf(item)} plan={plan} label="Withdraw" />}
          </Entry>
        );
      }}
    </Section>
  );
}

/** What needs a person, and no decision that can be made here. */
export function Troubled({ fleet, matches }: SectionProps): JSX.Element | null {
  const listed = new Set(fleet.inbox?.filter(({ matter }) => matter !== "stage").map(idOf));
  const troubled = fleet.objects.filter(
    (it) => it.need && it.need !== "approval" && !listed.has(it.id) && matches(it),
  );
  return (
    <Section title="Objects in trouble" items={troubled}>
      {(object) => (
        <Entry key={object.id} name={object.id} href={linkTo(object)} why={object.message}>
          <Standing of={object} />
        </Entry>
      )}
    </Section>
  );
}

export function Others({ items }: SectionProps): JSX.Element | null {
  return (
    <Section title="Waiting for others" items={items.filter(({ turn }) => turn === "others")}>
      {(item) => (
        <Entry
          key={keyOf(item)}
          {...about(item)}
          why={`${item.why}. To decide, you need ${RIGHTS[item.matter]}.`}
        />
      )}
    </Section>
  );
}
