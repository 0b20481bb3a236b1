// Playing a recording.

import type { Terminal } from "@xterm/xterm";
import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { useGet } from "../api";
import { useTitle } from "../router";
import type { RecordingSpec } from "../types";
import { Loading, Notice, Refusal, span } from "../ui";
import { openScreen } from "./screen";

const LONGEST_PAUSE = 2;
const TICK_SECONDS = 0.05;
const RESET = "\x1bc";

interface Frame {
  at: number;
  text: string;
}

/** The output events of an asciicast file, with long pauses cut short. */
function frames(asciicast: string): Frame[] {
  let [recorded, at] = [Number.POSITIVE_INFINITY, 0];
  return asciicast
    .trimEnd()
    .split("\n")
    .slice(1)
    .map((line) => {
      const [time, , text]: [number, string, string] = JSON.parse(line);
      at += Math.min(Math.max(time - recorded, 0), LONGEST_PAUSE);
      recorded = time;
      return { at, text };
    });
}

export function ReplayPage({ id }: { id: string }): JSX.Element {
  useTitle(`Recording ${id}`);
  const { value, failure } = useGet<{ spec: RecordingSpec; asciicast: string }>(`recordings/${id}`);
  const file = useMemo(() => value && URL.createObjectURL(new Blob([value.asciicast])), [value]);
  useEffect(() => () => file && URL.revokeObjectURL(file), [file]);
  if (failure) return <Refusal failure={failure} />;
  if (!value) return <Loading />;
  const [{ spec }, [namespace, name]] = [value, id.split("/")];
  return (
    <>
      <div class="heading">
        <div>
          <p>
            <a href={`/terminals/${namespace}`}>{namespace}</a> / {spec.user} in {spec.targetNamespace},{" "}
            {new Date(spec.startedAt).toLocaleString()}
          </p>
          <h1>Recording of {spec.terminal}</h1>
        </div>
        <a class="button" href={file} download={`${name}.cast`}>
          Download asciicast
        </a>
      </div>
      {spec.truncated && (
        <Notice tone="drifted">It has reached its size limit, so later output is missing.</Notice>
      )}
      <Player asciicast={value.asciicast} />
    </>
  );
}

function Player({ asciicast }: { asciicast: string }): JSX.Element {
  const all = useMemo(() => frames(asciicast), [asciicast]);
  const end = all.at(-1)?.at ?? 0;
  const [parent, screen, drawn] = [useRef<HTMLDivElement>(null), useRef<Terminal | null>(null), useRef(0)];
  const [[position, setPosition], [speed, setSpeed], [isPaused, setPaused]] = [
    useState(0),
    useState(1),
    useState(false),
  ];
  const isPlaying = !isPaused && position < end;
  useEffect(() => {
    const opened = parent.current && openScreen(parent.current, true);
    screen.current = opened?.screen ?? null;
    return opened?.dispose;
  }, [parent, screen]);
  useEffect(() => {
    const due = all.findLastIndex(({ at }) => at <= position) + 1;
    const from = due < drawn.current ? 0 : drawn.current;
    screen.current?.write(
      (from === 0 ? RESET : "") +
        all
          .slice(from, due)
          .map(({ text }) => text)
          .join(""),
    );
    drawn.current = due;
  }, [all, position, screen, drawn]);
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
      <div class="screen">
        <div ref={parent} />
      </div>
    </div>
  );
}
