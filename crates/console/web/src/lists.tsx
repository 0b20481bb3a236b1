// Lists that may be long. What `j` and `k` should reach in a row has the attribute `data-row`.

import type { ComponentChildren, JSX } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { reclaimFocus } from "./focus";

const SPARE_ROWS = 12;
const USUAL_ROW_PIXELS = 56;

/** Rows of one height, of which only those near the window exist. They scroll with the page. */
export function Rows<T extends { id: string }>({
  items,
  children,
}: {
  items: T[];
  children(item: T): ComponentChildren;
}): JSX.Element {
  const list = useRef<HTMLUListElement>(null);
  const [height, setHeight] = useState(USUAL_ROW_PIXELS);
  const [above, setAbove] = useState(0);
  const [, setWindowHeight] = useState(innerHeight);
  const measure = () => {
    const pixels = list.current?.firstElementChild?.getBoundingClientRect().height || USUAL_ROW_PIXELS;
    setHeight(Math.round(pixels));
    setAbove(Math.floor(-(list.current?.getBoundingClientRect().top ?? 0) / pixels));
    setWindowHeight(innerHeight);
  };
  // A row moves when its state changes, and a browser blurs what is moved.
  const focused = list.current?.contains(document.activeElement) ? document.activeElement : null;
  useLayoutEffect(() => {
    if (focused) reclaimFocus(focused);
  });
  useLayoutEffect(measure, [items.length]);
  useEffect(() => {
    const events = ["scroll", "resize", "keyup"];
    for (const event of events) addEventListener(event, measure, { passive: true });
    return () => {
      for (const event of events) removeEventListener(event, measure);
    };
  }, []);
  const first = Math.max(0, Math.min(above, items.length - 1) - SPARE_ROWS);
  const near = items.slice(first, first + Math.ceil(innerHeight / height) + 2 * SPARE_ROWS);
  return (
    <ul
      class="rows card"
      ref={list}
      style={{ height: `${items.length * height + 2}px`, paddingTop: `${first * height}px` }}
    >
      {near.map((item, place) => (
        <li key={item.id} aria-posinset={first + place + 1} aria-setsize={items.length}>
          {children(item)}
        </li>
      ))}
    </ul>
  );
}

/** The first `size` items, and a button that says how many are left out and shows more of them. */
export function useFirst<T>(items: T[], size: number): [T[], JSX.Element | false] {
  const [limit, setLimit] = useState(size);
  const more = items.length > limit && (
    <button type="button" class="more" onClick={() => setLimit(limit + 5 * size)}>
      Show more of the other {(items.length - limit).toLocaleString("en")}
    </button>
  );
  return [items.slice(0, limit), more];
}

/** On a phone each row becomes a block, in which the first five columns have their names beside them. */
export function Table({
  label,
  columns,
  children,
}: {
  label: string;
  columns: string[];
  children: ComponentChildren;
}): JSX.Element {
  const names = columns.map((column, place) => [`--column-${place + 1}`, JSON.stringify(column)]);
  return (
    <Scroller label={label} class="grid-frame">
      <table class="card listing stacked" style={Object.fromEntries(names)}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column} scope="col">
                {column}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </Scroller>
  );
}

/** A box with scroll bars of its own, which the keyboard can reach. */
export function Scroller({
  label,
  children,
  ...rest
}: { label: string } & JSX.IntrinsicElements["section"]): JSX.Element {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys scroll only what has the focus
    <section aria-label={label} tabIndex={0} {...rest}>
      {children}
    </section>
  );
}
