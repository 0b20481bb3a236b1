// The frame: who is logged in, and which page the address names.

import "@xterm/xterm/css/xterm.css";
import "./styles/base.css";
import "./styles/dialogs.css";
import "./styles/fleet.css";
import "./styles/inbox.css";
import "./styles/object.css";
import "./styles/plan.css";
import "./styles/sets.css";
import "./styles/shells.css";
import "./styles/narrow.css";
import { type JSX, render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { AccessPage, type RequestRow } from "./access/page";
import { call, type Failure, LOGGED_OUT, TOKEN } from "./api";
import { FleetPage } from "./fleet/list";
import { Connection } from "./fleet/reach";
import { useFleet } from "./fleet/store";
import { GraphPage } from "./graph/page";
import { InboxPage } from "./inbox/page";
import { ReviewPage } from "./inbox/review";
import { Shortcuts } from "./keys";
import { finishLogin, hasLoggedOut, Login, logOut } from "./login";
import { ObjectPage } from "./object/page";
import { usePolled } from "./polling";
import { setParameter, useAddress } from "./router";
import { kept, renewalProblem } from "./sealed";
import { SetPage } from "./sets/grid";
import { SetsPage } from "./sets/list";
import { TerminalsPage } from "./terminals/list";
import { ReplayPage } from "./terminals/replay";
import { TerminalPage } from "./terminals/shell";
import { WatchPage } from "./terminals/watch";
import type { Session } from "./types";
import { Contained, Empty, Refusal } from "./ui";

const THEME = "nigari.theme";
const RENEWAL_RETRY_MS = 3000;
/** How often requests for access are read: in the inbox, and elsewhere for its count. */
const INBOX_REFRESH_MS = 3000;
const COUNT_REFRESH_MS = 30_000;

function toggleTheme(): void {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, dataset.theme);
}

function Console({
  session,
  user,
  address,
}: {
  session: Session;
  user: NonNullable<Session["user"]>;
  address: URL;
}): JSX.Element {
  const fleet = useFleet(user.namespace);
  const [section = "", namespace = "", name = "", tab = "", detail = ""] = address.pathname
    .split("/")
    .slice(1);
  const id = `${namespace}/${name}`;
  const access = usePolled<RequestRow[]>("access", section === "inbox" ? INBOX_REFRESH_MS : COUNT_REFRESH_MS);
  const page = () => {
    if (section === "") return <FleetPage fleet={fleet} query={address.searchParams} />;
    if (section === "graph") return <GraphPage fleet={fleet} query={address.searchParams} />;
    if (section === "inbox" && namespace === "review")
      return <ReviewPage fleet={fleet} query={address.searchParams} />;
    if (section === "inbox") return <InboxPage fleet={fleet} access={access} query={address.searchParams} />;
    if (section === "objects" && name)
      return (
        <ObjectPage key={id} id={id} tab={tab} run={detail} fleet={fleet} query={address.searchParams} />
      );
    if (section === "sets" && name) return <SetPage key={id} id={id} />;
    if (section === "sets") return <SetsPage fleet={fleet} namespace={namespace} />;
    if (section === "terminals" && name) return <TerminalPage key={id} id={id} />;
    if (section === "terminals")
      return <TerminalsPage namespace={namespace || "terminals"} query={address.searchParams} />;
    if (section === "access") return <AccessPage namespace={namespace || "terminals"} />;
    if (section === "recordings" && tab === "live") return <WatchPage key={id} id={id} />;
    if (section === "recordings" && name) return <ReplayPage key={id} id={id} />;
    return (
      <Empty title="There is no such page">
        <a href="/">Go to the fleet</a>
      </Empty>
    );
  };
  const mine = (fleet.inbox?.filter(({ turn }) => turn === "mine").length ?? 0) + (access.value?.length ?? 0);
  const link = (to: string, text: string, sections: string[]) => (
    <a href={to} aria-current={sections.includes(section) ? "page" : undefined}>
      {text}
    </a>
  );
  return (
    <>
      <header class="bar">
        <a class="brand" href="/">
          <img src="/assets/icon.svg" alt="" />
          Nigari
        </a>
        <nav class="pages" aria-label="Main">
          {link("/inbox", mine ? `Inbox (${mine})` : "Inbox", ["inbox"])}
          {link("/", "Fleet", ["", "objects"])}
          {link("/sets", "Sets", ["sets"])}
          {link("/graph", "Dependencies", ["graph"])}
          {link("/terminals", "Terminals", ["terminals", "recordings"])}
          {link("/access", "Access", ["access"])}
        </nav>
        <span class="who" title={user.name}>
          {user.name} · {user.cluster}
        </span>
        <Shortcuts />
        <button type="button" class="quiet" onClick={toggleTheme}>
          Theme
        </button>
        {session.login !== "local" && (
          <button type="button" class="quiet" onClick={logOut}>
            Log out
          </button>
        )}
      </header>
      <Connection trouble={fleet.trouble} />
      <main tabIndex={-1}>
        <Contained address={address}>{page()}</Contained>
      </main>
    </>
  );
}

function App(): JSX.Element | null {
  const address = useAddress();
  const [session, setSession] = useState<Session>();
  const [failure, setFailure] = useState<Failure>();
  useEffect(() => {
    const ask = () =>
      void call<Session>("GET", "session").then(setSession, async (failure: Failure) => {
        setFailure(failure);
        if (await hasLoggedOut()) setSession((known) => known && { ...known, user: null });
      });
    ask();
    addEventListener(LOGGED_OUT, ask);
    return () => removeEventListener(LOGGED_OUT, ask);
  }, []);
  // A local console has a new token after a restart, which any tab can bring.
  useEffect(() => {
    const adopt = ({ key }: StorageEvent) => key === TOKEN && dispatchEvent(new Event(LOGGED_OUT));
    const timer =
      failure && !session ? setTimeout(() => dispatchEvent(new Event(LOGGED_OUT)), RENEWAL_RETRY_MS) : 0;
    addEventListener("storage", adopt);
    return () => {
      clearTimeout(timer);
      removeEventListener("storage", adopt);
    };
  }, [failure, session]);
  // A login that is still kept has met an outage of the provider, and may come back.
  useEffect(() => {
    if (session?.user || !renewalProblem) return;
    const retry = () => kept().then((sealed) => sealed && dispatchEvent(new Event(LOGGED_OUT)));
    const timer = setTimeout(retry, RENEWAL_RETRY_MS);
    return () => clearTimeout(timer);
  }, [session]);
  if (session?.user)
    return <Console key={session.user.name} session={session} user={session.user} address={address} />;
  if (session) return <Login session={session} address={address} />;
  return failure ? <Refusal failure={failure} /> : null;
}

const token = new URL(location.href).searchParams.get("token");
if (token && /^[0-9a-f]+$/.test(token)) localStorage.setItem(TOKEN, token);
// So that a link which is copied from the address bar gives nobody the token.
if (token) setParameter("token", "");
document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
if (location.pathname === "/auth/callback")
  finishLogin(new URLSearchParams(location.search)).then((next) => location.replace(next));
else render(<App />, document.body);
