import type { ComponentChildren, JSX } from "preact";
import { useMemo } from "preact/hooks";
import { useGet } from "../api";
import type { Fleet } from "../fleet/store";
import { downstream, relate } from "../graph/relations";
import { Scroller, useFirst } from "../lists";
import { Step } from "../plan/review";
import type { Details } from "../types";
import { counted, shorten } from "../ui";

const FIRST_RESOURCES = 200;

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

export function Overview({ id, object, fleet }: { id: string; object: Details; fleet: Fleet }): JSX.Element {
  const { status, summary } = object;
  const revision = (text?: string) => text && <code title={text}>{shorten(text)}</code>;
  const inventory = status.inventory?.entries;
  const [resources, more] = useFirst(inventory ?? [], FIRST_RESOURCES);
  const steps = (status.plan?.saved?.review ?? status.lastRun?.review)?.steps ?? [];
  const reach = useMemo(
    () => downstream(relate(fleet.objects.filter((it) => it.pullRequest === null)), [id]).size,
    [fleet.objects, id],
  );
  return (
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
            ["A change reaches", reach > 0 && <a href={`/graph?from=${id}`}>{counted(reach, "object")}</a>],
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
          <Scroller label="Resources" class="long">
            <dl class="facts">
              {resources.map(({ n, t, id, address }, place) => (
                <div key={place}>
                  <dt>
                    <code>{address ?? `${t}.${n}`}</code>
                  </dt>
                  <dd>
                    <code>{id}</code>
                  </dd>
                </div>
              ))}
            </dl>
            {more}
          </Scroller>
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
      {steps.length > 0 && (
        <section class="card">
          <h2>Steps of the {status.plan?.saved?.review ? "pending plan" : "latest run"}</h2>
          {steps.map((step) => (
            <Step key={`${step.policy} ${step.name}`} step={step} />
          ))}
        </section>
      )}
    </div>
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
      failure?.status === 403 ? `Their values are in a Secret. ${failure.message}` : failure?.message;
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
