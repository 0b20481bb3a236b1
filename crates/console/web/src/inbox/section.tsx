// The frame of each of the inbox's sections.

import type { ComponentChildren, JSX } from "preact";
import { useFirst } from "../lists";
import { Prose } from "../ui";

const FIRST_ROWS = 50;

export function Section<T>({
  title,
  items,
  action,
  children,
}: {
  title: string;
  items: T[];
  /** For the whole section. */
  action?: ComponentChildren;
  /** An `Entry` with a key. */
  children(item: T): JSX.Element;
}): JSX.Element | null {
  const [shown, more] = useFirst(items, FIRST_ROWS);
  if (items.length === 0) return null;
  return (
    <section class="matters" aria-label={title}>
      <div class="heading">
        <h2>
          {title} ({items.length.toLocaleString("en")})
        </h2>
        {action}
      </div>
      <ul class="card">{shown.map(children)}</ul>
      {more}
    </section>
  );
}

export function Entry({
  lead,
  name,
  href,
  why,
  children,
}: {
  /** Stands before the name. */
  lead?: ComponentChildren;
  name: string;
  href: string;
  why: string;
  children?: ComponentChildren;
}): JSX.Element {
  return (
    <li>
      {lead}
      <div class="about">
        <a href={href} data-row>
          {name}
        </a>
        <p class="hint">
          <Prose text={why} />
        </p>
      </div>
      <div class="buttons">{children}</div>
    </li>
  );
}
