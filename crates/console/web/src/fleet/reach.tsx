// What the lists cannot see: a lost connection, and namespaces that are refused or unknown.

import type { JSX } from "preact";
import { Empty, Notice, Prose, submitted } from "../ui";
import type { Coverage, Fleet } from "./store";

/** Stands above every page. */
export function Connection({ trouble }: { trouble?: string }): JSX.Element {
  return (
    <section class="connection" aria-label="Connection" aria-live="polite">
      {trouble && <p class="notice drifted">{trouble}. What you see may be out of date.</p>}
    </section>
  );
}

export function Blind({ kind }: { kind: string }): JSX.Element {
  return (
    <Empty title={`No ${kind} can be listed yet`}>
      <p>If your roles are for some namespaces only, add their names above.</p>
    </Empty>
  );
}

/** Says which namespaces a list is from and which have failed, and lets the person add and forget them. */
export function Reach({ fleet, coverage }: { fleet: Fleet; coverage: Coverage }): JSX.Element {
  const { namespaces, problems, cut, fixed } = coverage;
  const forget = (name: string) =>
    fleet.added.includes(name) && (
      <button
        type="button"
        key={name}
        onClick={() => fleet.setAdded(fleet.added.filter((it) => it !== name))}
      >
        Forget {name}
      </button>
    );
  const add = (event: SubmitEvent) => {
    fleet.setAdded([...fleet.added, ...(submitted(event).namespace ?? "").split(/[\s,]+/)]);
    (event.target as HTMLFormElement).reset();
  };
  return (
    <>
      {Object.entries(problems).map(([name, problem]) => (
        <Notice key={name} tone="drifted">
          {name && <strong>{name}: </strong>}
          <Prose text={problem} />. {forget(name)}
        </Notice>
      ))}
      {fixed && <p class="hint">This console was started for {namespaces?.[0] ?? "one namespace"} alone.</p>}
      {namespaces && !fixed && (
        <form class="scope" onSubmit={add}>
          <span>
            {namespaces.length > 0
              ? `You can list: ${namespaces.join(", ")}.`
              : "You may not list the whole cluster."}
            {cut && " The cluster has more namespaces than were tried."}
          </span>
          <input name="namespace" aria-label="Another namespace" placeholder="Another namespace" required />
          <button type="submit">Add</button>
          {namespaces.filter((name) => !Object.hasOwn(problems, name)).map(forget)}
        </form>
      )}
    </>
  );
}
