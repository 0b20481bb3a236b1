// One object, as it changes.

import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { useLive } from "../api";
import type { Details, Rights, Run } from "../types";
import { Empty, Loading, Notice, Refusal } from "../ui";

export interface Live {
  object: Details;
  rights: Rights;
  runs?: Run[];
  runsRefused?: string;
}

/** The object is null if there is none. */
type News = Partial<Omit<Live, "object">> & { object?: Details | null };

/** Shows `children` once the object is known, and else why it is not. */
export function Watched({
  id,
  isLossKnown,
  children,
}: {
  id: string;
  /** Whether the page says already that the connection is lost. */
  isLossKnown: boolean;
  children(live: Live): ComponentChildren;
}): JSX.Element {
  const [{ object, rights, runs, runsRefused }, setLive] = useState<News>({});
  const loss = useLive<News>(`objects/${id}/watch`, (news) => setLive((old) => ({ ...old, ...news })));
  if (object === undefined || !rights) return loss ? <Refusal failure={loss} /> : <Loading />;
  if (object === null)
    return (
      <Empty title={`${id} does not exist`}>
        <a href="/">Go to the fleet</a>
      </Empty>
    );
  return (
    <>
      {loss && !isLossKnown && (
        <Notice tone="drifted">{loss.message}. What you see may be out of date.</Notice>
      )}
      {children({
        object,
        rights,
        runs,
        runsRefused: runsRefused ?? (loss?.isFinal ? loss.message : undefined),
      })}
    </>
  );
}
