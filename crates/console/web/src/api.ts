// Requests and sockets to the console's server.

import { useEffect, useRef, useState } from "preact/hooks";
import { kept, renewed } from "./sealed";

export interface Failure {
  status: number;
  message: string;
}

/** The local console's token. On a cluster, the token is sealed, and no script can read it. */
export const TOKEN = "nigari.token";
export const LOGGED_OUT = "nigari:logged-out";
const RECOVERED = "nigari:recovered";
const LONGEST_RETRY_MS = 8000;
const REREAD_MS = 3000;
/** A live view's server sends a pulse every two seconds. */
const SILENCE_MS = 6000;
const HOPELESS_SILENCE_MS = 15000;

/** Whether trying again may help. */
export function isPassing({ status }: Failure): boolean {
  return status < 400 || status === 429 || status >= 500;
}

/** Why the login has ended, for the page that asks for a new one. */
export let lastRefusal: string | undefined;

function noted(failure: Failure): Failure {
  if (failure.status === 401) {
    lastRefusal ??= failure.message;
    dispatchEvent(new Event(LOGGED_OUT));
  }
  return failure;
}

/** A sealed login can be too long for a header, so it is the first line of a POST's body. */
function send(method: string, path: string, sealed: string, body?: object): Promise<Response> {
  const [token, json] = [localStorage.getItem(TOKEN), body && JSON.stringify(body)];
  const headers: Record<string, string> = { "content-type": "application/json" };
  if (token) headers.authorization = `Bearer ${token}`;
  const request = sealed
    ? { method: "POST", headers: { ...headers, "nigari-method": method }, body: `${sealed}\n${json ?? ""}` }
    : { method, headers, body: json };
  return fetch(`/api/${path}`, request).catch(() => {
    throw { status: 0, message: "The console's server does not answer" } satisfies Failure;
  });
}

/** Rejects with a `Failure`. */
export async function call<T>(method: string, path: string, body?: object): Promise<T> {
  const sealed = await kept();
  let response = await send(method, path, sealed, body);
  if (response.headers.has("nigari-renew")) {
    const newer = await renewed(sealed);
    response = await send(method, path, newer, body);
    // Neither is of use, so the request is that of someone who has not logged in.
    if (response.headers.has("nigari-renew")) response = await send(method, path, "", body);
  }
  const isJson = response.headers.get("content-type")?.includes("json");
  const answer = isJson ? await response.json().catch(brokenOff) : undefined;
  if (response.ok) return answer as T;
  // Any other body is a proxy's page, or a library's words.
  const { status } = response;
  const message = `The console's server, or a proxy before it, has answered with status ${status}`;
  throw noted(typeof answer?.message === "string" ? { ...answer, status } : { status, message });
}

function brokenOff(): never {
  throw { status: 0, message: "The console's answer broke off" } satisfies Failure;
}

export interface Loaded<T> {
  value?: T;
  failure?: Failure;
}

/**
 * Reads `path`, and again whenever `version` changes. What was read stays meanwhile, and also beside
 * a failure that may pass, after which it is read again.
 */
export function useGet<T>(path: string | null, version?: unknown): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T> & { path?: string }>({});
  const [attempt, setAttempt] = useState(0);
  useEffect(() => {
    if (path === null) return;
    let [isWanted, timer] = [true, 0];
    const stop = () => {
      isWanted = false;
      clearTimeout(timer);
      removeEventListener(RECOVERED, again);
    };
    // A request that was sent into a dead connection may never end.
    const again = () => setAttempt((it) => it + 1);
    addEventListener(RECOVERED, again);
    call<T>("GET", path).then(
      (value) => {
        if (isWanted) setLoaded({ path, value });
        stop();
      },
      (failure: Failure) => {
        if (!isWanted) return;
        const mayPass = isPassing(failure);
        setLoaded((old) => ({ ...(mayPass && old.path === path ? old : {}), path, failure }));
        if (mayPass) timer = setTimeout(again, REREAD_MS);
      },
    );
    return stop;
  }, [path, version, attempt]);
  return loaded.path === path ? loaded : {};
}

export interface Listener<T> {
  message(message: T): void;
  bytes?(bytes: Uint8Array): void;
  /** The socket has closed. It is opened again unless `isFinal`. */
  lost(failure: Failure, isFinal: boolean): void;
}

export interface Line {
  send(data: string | Uint8Array<ArrayBuffer>): void;
  close(): void;
}

/** A socket that comes back by itself after a drop. */
export function connect<T>(path: string, listener: Listener<T>): Line {
  let socket: WebSocket;
  let timer = 0;
  let pause = 0;
  const open = () => {
    const token = localStorage.getItem(TOKEN);
    socket = new WebSocket(
      `${location.origin.replace(/^http/, "ws")}/api/${path}`,
      token ? ["nigari", `token.${token}`] : ["nigari"],
    );
    socket.binaryType = "arraybuffer";
    let failure: Failure = { status: 0, message: "The connection has dropped" };
    let hasOpened = false;
    let shown = "";
    const own = socket;
    const answer = async (request: "show" | "renew") => {
      shown = await (request === "renew" ? renewed(shown) : kept());
      if (own.readyState === WebSocket.OPEN) own.send(JSON.stringify({ sealed: shown }));
    };
    socket.onopen = () => {
      hasOpened = true;
    };
    socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
      if (typeof data !== "string") return listener.bytes?.(new Uint8Array(data));
      const message: T & { failure?: Failure; login?: "show" | "renew" } = JSON.parse(data);
      if (message.failure) failure = noted(message.failure);
      else if (message.login) void answer(message.login);
      else listener.message(message);
    };
    const began = Date.now();
    socket.onclose = () => {
      const isFinal = failure.status >= 400 && failure.status < 500 && failure.status !== 429;
      // A refused upgrade gives no status, so the session is asked for instead.
      if (!hasOpened) dispatchEvent(new Event(LOGGED_OUT));
      pause = Date.now() - began > LONGEST_RETRY_MS ? 250 : Math.min(pause * 2 + 250, LONGEST_RETRY_MS);
      if (!isFinal) timer = setTimeout(open, pause);
      listener.lost(failure, isFinal);
    };
  };
  open();
  return {
    send: (data) => socket.readyState === WebSocket.OPEN && socket.send(data),
    close() {
      clearTimeout(timer);
      socket.onclose = null;
      socket.onmessage = null;
      socket.close();
    },
  };
}

/** Passes each message to `take`, and returns why there is no connection, if there is none. */
export function useLive<T>(
  path: string,
  take: (message: T) => void,
): (Failure & { isFinal: boolean }) | undefined {
  const [loss, setLoss] = useState<Failure & { isFinal: boolean }>();
  const [attempt, setAttempt] = useState(0);
  const [latest, isLost] = [useRef(take), useRef(false)];
  latest.current = take;
  useEffect(() => {
    let timers: number[] = [];
    const lose = (failure: Failure, isFinal = false) => {
      isLost.current = true;
      setLoss({ ...failure, isFinal });
      if (isFinal) timers.forEach(clearTimeout);
    };
    // A connection that hangs does not close.
    const listen = () => {
      timers.forEach(clearTimeout);
      timers = [
        setTimeout(() => lose({ status: 0, message: "The console's server does not answer" }), SILENCE_MS),
        setTimeout(() => setAttempt((it) => it + 1), HOPELESS_SILENCE_MS),
      ];
    };
    const line = connect<T & { pulse?: { problem?: string } }>(path, {
      message(message) {
        listen();
        if (!message.pulse) latest.current(message);
        if (message.pulse?.problem) return lose({ status: 504, message: message.pulse.problem });
        if (isLost.current) dispatchEvent(new Event(RECOVERED));
        isLost.current = false;
        setLoss(undefined);
      },
      lost: lose,
    });
    listen();
    return () => {
      timers.forEach(clearTimeout);
      line.close();
    };
  }, [path, attempt]);
  return loss;
}
