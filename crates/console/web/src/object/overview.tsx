import type { ComponentChildren, JSX } from "preact";
import { useGet } from "../api";
import type { Details } from "../types";
import { Notice, shorten } from "../ui";

const TROUBLE = ["StateLocked", "UntrackedResources", "NotConverging"];

function Facts({ rows }: { rows: [string, ComponentChildren][] }): JSX.Element {
  return (
    <dl class="facts">
      {rows
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

function approval({ planOnly, approvePlan }: Details): string {
  if (planOnly) return "It only plans";
  return { auto: "Automatic", disable: "It only reports drift" }[approvePlan ?? ""] ?? "By a person";
}

export function Overview({ id, object }: { id: string; object: Details }): JSX.Element {
  const { status, summary } = object;
  const revision = (text?: string) => text && <code title={text}>{shorten(text)}</code>;
  const inventory = status.inventory?.entries;
  return (
    <>
      {status.conditions
        ?.filter((it) => TROUBLE.includes(it.type) && it.status === "True")
        .map((it) => (
          <Notice key={it.type} tone="drifted">
            {it.message}
          </Notice>
        ))}
      <div class="panels">
        <section class="card">
          <h2>Source</h2>
          <Facts
            rows={[
              ["From", object.source],
              ["Path", <code key="path">{object.path || "."}</code>],
              ["Revision", revision(status.lastAttemptedRevision)],
              ["Last applied", revision(status.lastAppliedRevision) ?? "Never"],
              [
                "Depends on",
                summary.dependsOn.length > 0 &&
                  summary.dependsOn.map((other) => (
                    <a key={other} href={`/objects/${other}`}>
                      {other}
                    </a>
                  )),
              ],
            ]}
          />
        </section>
        <section class="card">
          <h2>Runs and state</h2>
          <Facts
            rows={[
              ["Approval", approval(object)],
              ["Interval", object.interval],
              [
                "Running now",
                status.activeRun && (
                  <a href={`/objects/${id}/runs`}>
                    {status.activeRun.name} ({status.activeRun.spec.trigger})
                  </a>
                ),
              ],
              ["Backend", status.state?.backend.replace(/^backend /, "")],
              ["Resources", status.state && `${status.state.resources}, at serial ${status.state.serial}`],
            ]}
          />
        </section>
        <section class="card">
          <h2>Outputs</h2>
          <Outputs id={id} names={status.availableOutputs ?? []} version={status.lastRun?.name} />
        </section>
        <section class="card">
          <h2>Inventory</h2>
          {inventory?.length ? (
            <dl class="facts long">
              {inventory.map(({ n, t, id }) => (
                <div key={`${t}.${n} ${id}`}>
                  <dt>
                    <code>
                      {t}.{n}
                    </code>
                  </dt>
                  <dd>
                    <code>{id}</code>
                  </dd>
                </div>
              ))}
            </dl>
          ) : (
            <p class="hint">
              {inventory ? (
                "The state has no resources."
              ) : (
                <>
                  Set <code>spec.enableInventory</code> to list its resources here.
                </>
              )}
            </p>
          )}
        </section>
      </div>
    </>
  );
}

function Outputs({ id, names, version }: { id: string; names: string[]; version?: string }): JSX.Element {
  const { value, failure } = useGet<Record<string, string | null>>(
    names.length ? `objects/${id}/outputs` : null,
    version,
  );
  if (names.length === 0) return <p class="hint">It has no outputs.</p>;
  if (!value) {
    const why =
      failure?.status === 403 ? "Their values are in a Secret that you may not read" : failure?.message;
    return (
      <>
        <p>
          <code>{names.join(", ")}</code>
        </p>
        {why && <p class="hint">{why}.</p>}
      </>
    );
  }
  const shown = (text: string | null) =>
    text === null ? <span class="mark">sensitive</span> : <code>{text}</code>;
  return <Facts rows={Object.entries(value).map(([name, text]) => [name, shown(text)])} />;
}
