import type { JSX } from "preact";
import { call, type Failure, LOGGED_OUT, lastRefusal } from "./api";
import { useTitle } from "./router";
import { keep, kept, renewalProblem } from "./sealed";
import type { Session } from "./types";
import { Notice, submitted, useAction } from "./ui";

/** The page to return to. Each tab has its own. */
const NEXT = "nigari.next";
const otherTabs = new BroadcastChannel("nigari.logout");
/** Why this tab shows the login again, if it was a logout. */
let farewell: string | undefined;

function showLogin(why: string): void {
  farewell = why;
  dispatchEvent(new Event(LOGGED_OUT));
}

otherTabs.onmessage = ({ data }: MessageEvent<string>) => showLogin(data);

/** Only a path of this site is followed. */
function wantedPage(): string {
  const url = new URL(sessionStorage.getItem(NEXT) ?? "/", location.origin);
  return url.origin === location.origin ? url.href : "/";
}

/** Hands the identity provider's answer to the server, and gives the address to go on to. */
export async function finishLogin(answer: URLSearchParams): Promise<string> {
  try {
    await keep(
      (await call<{ sealed: string }>("POST", "session/callback", Object.fromEntries(answer))).sealed,
    );
    return wantedPage();
  } catch (failure) {
    return `/?${new URLSearchParams({ problem: (failure as Failure).message.slice(0, 600) })}`;
  }
}

/** This browser forgets the login in any case. */
export async function logOut(): Promise<void> {
  const why = await call("DELETE", "session").then(
    () => "You have logged out.",
    ({ message }: Failure) =>
      `${message}. This browser has forgotten your login, but its shells stay open until they expire.`,
  );
  await keep("");
  otherTabs.postMessage(why);
  showLogin(why);
}

/** For when the server cannot be asked who is logged in. */
export async function hasLoggedOut(): Promise<boolean> {
  return farewell !== undefined && !(await kept());
}

export function Login({ session, address }: { session: Session; address: URL }): JSX.Element {
  useTitle("Log in");
  const { isBusy, failure, act } = useAction();
  const problem =
    failure?.message ?? address.searchParams.get("problem") ?? farewell ?? renewalProblem ?? lastRefusal;
  // After a failed try, the page that was wanted is known already.
  const remember = () => address.searchParams.has("problem") || sessionStorage.setItem(NEXT, address.href);
  const withToken = (event: SubmitEvent) => {
    const fields = submitted(event);
    act(async () => {
      await keep((await call<{ sealed: string }>("POST", "session", fields)).sealed);
      if (address.searchParams.has("problem")) location.replace(wantedPage());
      else location.reload();
    });
  };
  return (
    <main class="login card">
      <img src="/assets/icon.svg" alt="" />
      <h1>Log in to Nigari</h1>
      {problem && <Notice tone={problem === farewell ? "suspended" : "failed"}>{problem}</Notice>}
      {session.login === "local" ? (
        <p>
          Open the address that <code>nigari console</code> has printed, with its token.{" "}
          <code>nigari dev</code> keeps it in the file <code>console-url</code>.
        </p>
      ) : (
        <>
          <p>You can see and do here what your Kubernetes roles allow.</p>
          {session.login === "oidc" && (
            <a class="button primary" href="/auth/login" onClick={remember}>
              Continue with single sign-on
            </a>
          )}
          <form onSubmit={withToken}>
            <label>
              A Kubernetes token
              <input name="token" type="password" autocomplete="off" required />
            </label>
            <button type="submit" class={session.login === "token" ? "primary" : ""} disabled={isBusy}>
              Log in
            </button>
          </form>
        </>
      )}
    </main>
  );
}
