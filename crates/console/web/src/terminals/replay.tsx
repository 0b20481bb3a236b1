// Playing a recording.

import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { useGet } from "../api";
import { useTitle } from "../router";
import { Empty, Loading, Notice, Refusal, span } from "../ui";
import { openScreen } from "./screen";
import { type RecordingSpec, rolesOf } from "./types";

const LONGEST_PAUSE = 2;
const TICK_SECONDS = 0.05;
const RESET = "\x1bc";
/** xterm.js takes about a kilobyte for each line. */
const MAX_LINES = 200_000;
/** xterm.js refuses to queue much more than this. */
const MAX_WRITE = 8 << 20;

interface Frame {
  at: number;
  /** As in asciicast. */
  code: string;
  text: string;
}

interface Loaded {
  spec: RecordingSpec;
  asciicast: string;
  damage: string[];
  check: { word: string; why: string; isFault: boolean };
}

/** The events of an asciicast file, with long pauses cut short. */
function frames(asciicast: string): Frame[] {
  let [recorded, at] = [Number.POSITIVE_INFINITY, 0];
  return asciicast
    .trimEnd()
    .split("\n")
    .slice(1)
    .map((line) => {
      const [time, code, text]: [number, string, string] = JSON.parse(line);
      at += Math.min(Math.max(time - recorded, 0), LONGEST_PAUSE);
      recorded = time;
      return { at, code, text };
    });
}

const isShown = ({ code }: Frame) => code === "o" || code === "i";

export function ReplayPage({ id }: { id: string }): JSX.Element {
  useTitle(`Recording ${id}`);
  const { value, failure } = useGet<Loaded>(`recordings/${id}`);
  const all = useMemo(() => frames(value?.asciicast ?? ""), [value]);
  const file = useMemo(() => value && URL.createObjectURL(new Blob([value.asciicast])), [value]);
  useEffect(() => () => file && URL.revokeObjectURL(file), [file]);
  if (failure) return <Refusal failure={failure} />;
  if (!value) return <Loading />;
  const [{ spec, damage, check }, [namespace, name]] = [value, id.split("/")];
  return (
    <>
      <div class="heading">
        <div>
          <p>
            <a href={`/terminals/${namespace}`}>{namespace}</a> / {spec.user}, {rolesOf(spec)},{" "}
            {new Date(spec.startedAt).toLocaleString()}
          </p>
          <h1>Recording of {spec.terminal}</h1>
        </div>
        <a class="button" href={file} download={`${name}.cast`}>
          Download asciicast
        </a>
      </div>
      {spec.grant && (
        <p>
          Approved by {spec.grant.approvers.join(", ")}, for this reason: {spec.grant.reason}
        </p>
      )}
      <Notice tone={check.isFault ? "failed" : check.why ? "drifted" : "ready"}>
        This recording is {check.word}. {check.why ? `${check.why}.` : "Its signatures match."}{" "}
        {spec.seal && `${spec.seal.why}.`}
      </Notice>
      {damage.length > 0 && <Notice tone="failed">{damage.join(". ")}. The rest is shown.</Notice>}
      {all.some(isShown) ? (
        <Player all={all} />
      ) : (
        <Empty title={damage.length ? "Nothing can be shown" : "The shell has printed nothing"} />
      )}
      <ul class="markers" aria-label="Markers">
        {all
          .filter(({ code }) => code === "m")
          .slice(0, 500)
          .map(({ at, text }, index) => (
            <li key={index}>
              {span(at)}: {text}
            </li>
          ))}
      </ul>
    </>
  );
}

function Player({ all }: { all: Frame[] }): JSX.Element {
  const lines = useMemo(
    () => all.reduce((sum, { text }) => sum + text.split("\n").length - 1 + text.length / 80, 0),
    [all],
  );
  const end = all.at(-1)?.at ?? 0;
  const [parent, screen, drawn] = [
    useRef<HTMLDivElement>(null),
    useRef<ReturnType<typeof openScreen> | null>(null),
    useRef(0),
  ];
  const [[position, setPosition], [speed, setSpeed], [isPaused, setPaused]] = [
    useState(0),
    useState(1),
    useState(false),
  ];
  const isPlaying = !isPaused && position < end;
  useEffect(() => {
    screen.current =
      parent.current && openScreen(parent.current, true, Math.min(Math.ceil(lines) + 1000, MAX_LINES));
    return screen.current?.dispose;
  }, [parent, screen, lines]);
  // One write is under way at a time, so that a long recording never overfills the screen's queue.
  const [written, setWritten] = useState(0);
  const isWriting = useRef(false);
  useEffect(() => {
    const [due, opened] = [all.findLastIndex(({ at }) => at <= position) + 1, screen.current];
    if (!opened || isWriting.current || due === drawn.current) return;
    let [next, text, size] = [due < drawn.current ? 0 : drawn.current, "", ""];
    if (next === 0) text = RESET;
    for (const frame of all.slice(next, due)) {
      next++;
      if (isShown(frame)) text += frame.text;
      if (frame.code === "r") size = frame.text;
      if (size || text.length > MAX_WRITE) break;
    }
    [drawn.current, isWriting.current] = [next, true];
    opened.screen.write(text, () => {
      const [columns, rows] = size.split("x").map(Number);
      if (columns && rows) opened.fix(columns, rows);
      isWriting.current = false;
      setWritten(written + 1);
    });
  }, [all, position, screen, drawn, written]);
  useEffect(() => {
    if (!isPlaying) return;
    const timer = setInterval(
      () => setPosition((now) => Math.min(now + TICK_SECONDS * speed, end)),
      TICK_SECONDS * 1000,
    );
    return () => clearInterval(timer);
  }, [isPlaying, speed, end, setPosition]);
  const toggle = () => {
    if (position >= end) setPosition(0);
    setPaused(isPlaying);
  };
  return (
    <div class="shell">
      <div class="controls">
        <button type="button" onClick={toggle}>
          {isPlaying ? "Pause" : "Play"}
        </button>
        <input
          type="range"
          aria-label="Position"
          min="0"
          max={end}
          step="any"
          value={position}
          onInput={(event) => setPosition(event.currentTarget.valueAsNumber)}
        />
        <span class="hint">
          {span(position)} of {span(end)}
        </span>
        <button type="button" aria-label="Speed" onClick={() => setSpeed(speed >= 8 ? 1 : speed * 2)}>
          {speed}×
        </button>
      </div>
      {lines > MAX_LINES && (
        <p class="hint">
          The screen keeps the last {MAX_LINES.toLocaleString()} lines. The download has all.
        </p>
      )}
      <div class="screen fixed">
        <div ref={parent} />
      </div>
    </div>
  );
}
