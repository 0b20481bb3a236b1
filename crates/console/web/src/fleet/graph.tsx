import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { useTitle } from "../router";
import { Empty, Loading, Refusal, Search, STATES } from "../ui";
import { groups, type Node, place } from "./layout";
import { type Fleet, linkTo, matcher } from "./store";

const [WIDTH, HEIGHT, STEP_X, STEP_Y, MARGIN] = [208, 52, 280, 68, 20];
const MAX_NODES = 600;
const MAX_LETTERS = 24;

const left = (node: Node): number => MARGIN + node.column * STEP_X;
const top = (node: Node): number => MARGIN + node.row * STEP_Y;
const clip = (text: string, letters: number): string =>
  text.length > letters ? `${text.slice(0, letters - 1)}…` : text;

export function GraphPage({ fleet, query }: { fleet: Fleet; query: URLSearchParams }): JSX.Element {
  useTitle("Dependencies");
  const search = query.get("q") ?? "";
  const all = useMemo(() => groups(fleet.objects), [fleet.objects]);
  if (fleet.refusal) return <Refusal failure={fleet.refusal} />;
  const matches = matcher(search);
  const isFound = ({ summary }: Node) => summary !== undefined && matches(summary);
  // Of a group that is too large, what was searched for and its neighbours.
  const near = (node: Node) => [node, ...node.dependencies, ...node.dependants].some(isFound);
  const found = all
    .filter((group) => group.some(isFound))
    .map((group) => (group.length > MAX_NODES ? group.filter(near) : group));
  let room = MAX_NODES;
  const drawn = found.map((group) => {
    const part = group.slice(0, Math.max(room, 0));
    room -= group.length;
    return part;
  });
  return (
    <>
      <div class="heading">
        <div>
          <h1>Dependencies</h1>
          <p>
            Each object runs after those on its left.
            {room < 0 && ` ${-room} more are not drawn: search to narrow it down.`}
          </p>
        </div>
        <Search value={search} />
      </div>
      <div class="graphs">
        {drawn
          .filter((group) => group.length > 0)
          .map((group) => (
            <Drawing key={group[0]?.id} group={group} />
          ))}
      </div>
      {found.length === 0 && !fleet.isComplete && <Loading />}
      {found.length === 0 && fleet.isComplete && (
        <Empty title={search ? "Nothing matches" : "No object depends on another"}>
          <p>
            Objects are drawn here once one names another in <code>spec.dependsOn</code>.
          </p>
        </Empty>
      )}
    </>
  );
}

function Drawing({ group }: { group: Node[] }): JSX.Element {
  const height = (place(group) - 1) * STEP_Y + HEIGHT + 2 * MARGIN;
  const [width, members] = [Math.max(...group.map(left)) + WIDTH + MARGIN, new Set(group)];
  const edge = (from: Node, to: Node) => {
    const [x1, y1, x2, y2] = [left(from) + WIDTH, top(from) + HEIGHT / 2, left(to) - 2, top(to) + HEIGHT / 2];
    const bend = (STEP_X - WIDTH) / 2;
    // One that passes over a column runs in the gap between two rows.
    const lane = y2 + STEP_Y / 2;
    const way =
      to.column - from.column > 1
        ? `C${x1 + bend} ${y1} ${x1 + bend} ${lane} ${x1 + 2 * bend} ${lane}H${x2 - 2 * bend}C${x2 - bend} ${lane}`
        : `C${x1 + bend} ${y1}`;
    return (
      <path
        key={`${from.id} ${to.id}`}
        d={`M${x1} ${y1}${way} ${x2 - bend} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4`}
      />
    );
  };
  return (
    <div class="card graph">
      <svg width={width} height={height} aria-label="Objects and their dependencies">
        <g class="edges">
          {group.flatMap((to) =>
            to.dependencies.filter((from) => members.has(from)).map((from) => edge(from, to)),
          )}
        </g>
        {group.map((node) => {
          const { id, summary } = node;
          const [namespace = "", name = ""] = id.split("/");
          return (
            <a
              key={id}
              href={summary ? linkTo(summary) : `/objects/${id}`}
              class={`node ${summary?.state ?? "suspended"}`}
            >
              <title>{`${id}: ${summary?.message ?? "it does not exist, or you may not see it"}`}</title>
              <rect x={left(node)} y={top(node)} width={WIDTH} height={HEIGHT} rx="8" />
              <text x={left(node) + 14} y={top(node) + 22}>
                {clip(name, MAX_LETTERS)}
              </text>
              <text x={left(node) + 14} y={top(node) + 40} class="detail">
                {clip(`${summary ? STATES[summary.state] : "Not found"} · ${namespace}`, MAX_LETTERS + 6)}
              </text>
            </a>
          );
        })}
      </svg>
    </div>
  );
}
