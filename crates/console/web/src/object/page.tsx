// One object: its heading and its tabs.

import type { JSX } from "preact";
import { Standing } from "../fleet/standing";
import { type Fleet, nameOf, namespaceOf } from "../fleet/store";
import { PlanTab } from "../plan/tab";
import { go, useTitle } from "../router";
import { BreakGlass } from "../terminals/shell";
import { Badge, Empty, Lacks } from "../ui";
import { Actions } from "./actions";
import { ActivityTab } from "./activity";
import { Attention } from "./attention";
import { type Live, Watched } from "./live";
import { Overview } from "./overview";
import { RunsTab } from "./runs";
import { StateTab } from "./state";

interface Props {
  id: string;
  tab: string;
  run: string;
  fleet: Fleet;
  query: URLSearchParams;
}

export function ObjectPage(props: Props): JSX.Element {
  useTitle(props.id);
  return (
    <Watched id={props.id} isLossKnown={props.fleet.trouble !== undefined}>
      {(live) => <Tabs {...props} live={live} />}
    </Watched>
  );
}

function Tabs({ id, tab, run, fleet, query, live }: Props & { live: Live }): JSX.Element {
  const { object, rights, runs, runsRefused } = live;
  const { summary, status } = object;
  const link = (to: string, text: string, isMarked = false) => (
    <a
      href={`/objects/${id}${to && `/${to}`}`}
      aria-current={tab === to ? "page" : undefined}
      class={isMarked ? "marked" : ""}
    >
      {text}
    </a>
  );
  const follow = (isApproved: boolean) =>
    isApproved && !status.plan?.quorum?.length && go(`/objects/${id}/runs`);
  const content = () => {
    if (tab === "") return <Overview id={id} object={object} fleet={fleet} />;
    if (tab === "plan")
      return <PlanTab id={id} object={object} rights={rights} query={query} onDecided={follow} />;
    if (tab === "runs") return <RunsTab id={id} runs={runs} chosen={run} refusal={runsRefused} />;
    if (tab === "state") return <StateTab id={id} version={status.lastRun?.name} query={query} />;
    if (tab === "activity") return <ActivityTab id={id} live={live} />;
    if (tab !== "shell") return <Empty title="There is no such page" />;
    if (rights.enter) return <BreakGlass id={id} />;
    return (
      <Empty title="You may not open a shell here">
        <Lacks
          to="do so"
          right={`${rights.edit ? "" : "patch terraforms and "}create pods/exec`}
          namespace={namespaceOf(id)}
        />
      </Empty>
    );
  };
  return (
    <>
      <div class="heading">
        <div>
          <p>
            <a href={`/?namespace=${namespaceOf(id)}`}>{namespaceOf(id)}</a> /
          </p>
          <h1>
            {nameOf(id)} <Standing of={summary} />
            {object.suspended && summary.state !== "suspended" && <Badge state="suspended" />}
            {object.deleted && summary.need !== "deletion" && <Badge state="failed">Being deleted</Badge>}
          </h1>
        </div>
        <Actions id={id} object={object} rights={rights} />
      </div>
      <nav class="tabs" aria-label="This object">
        {link("", "Overview")}
        {link("plan", "Plan", status.plan?.saved !== undefined)}
        {link("runs", "Runs", status.activeRun !== undefined)}
        {link("state", "State")}
        {link("activity", "Activity")}
        {link("shell", "Break glass")}
      </nav>
      <Attention id={id} object={object} rights={rights} tab={tab} />
      {content()}
    </>
  );
}
