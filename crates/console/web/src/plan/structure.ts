// Comparing two JSON or YAML documents by key and element.

import { isCollection, isMap, isScalar, isSeq, parseDocument } from "yaml";
import { byLine, type Line, linesOf, runs } from "./lines";

/** A leaf is kept as it is written, so that no digit is lost and `"1"` is not `1`. */
type Tree = string | Tree[] | Map<string, Tree>;

export interface Document {
  format: "JSON" | "YAML";
  tree: Tree;
  /** With all that stands before the tree. They can matter: `#cloud-config` must be the first line. */
  comments: string;
}

/** The keys by which elements of a list usually go. */
const NAMES = ["Sid", "name", "id"];
/** Up to this many unchanged leaves stay beside a change, since they say what it is a change of. */
const CONTEXT_LEAVES = 6;

function visible(text: string): string {
  const units = (letter: string) =>
    letter.split("").map((it) => it.charCodeAt(0).toString(16).padStart(4, "0"));
  return text.replace(
    /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu,
    (it) => `\\u${units(it).join("\\u")}`,
  );
}

/** Throws at an alias, a tag or a key that is no scalar, which a tree would not show truly. */
function treeOf(node: unknown): Tree {
  if (node === null) return "null";
  if ((isScalar(node) || isCollection(node)) && !node.tag && !node.anchor) {
    if (isSeq(node)) return node.items.map(treeOf);
    if (isMap(node)) return new Map(node.items.map(({ key, value }) => [keyOf(key), treeOf(value)]));
    if (isScalar(node))
      return visible(node.type === "PLAIN" ? node.source || "null" : JSON.stringify(node.value));
  }
  throw new RangeError();
}

function keyOf(node: unknown): string {
  const key = treeOf(node);
  if (typeof key !== "string" || !isScalar(node)) throw new RangeError();
  // Without its quotes, such a key is no text to many readers of YAML.
  if (/^"(y|n|yes|no|on|off|true|false|null)"$/i.test(key)) return key;
  return typeof node.value === "string" ? key.replace(/^"([A-Za-z_][\w./-]*)"$/, "$1") : key;
}

/** The list or map that a string in JSON's notation holds, if it holds one. */
export function documentOf(notation: string): Document | undefined {
  try {
    const text: unknown = JSON.parse(notation);
    if (typeof text !== "string") return undefined;
    const isJson = /^\s*[[{]/.test(text) && JSON.parse(text);
    if (!isJson && !text.includes("\n")) return undefined;
    const { contents, errors, warnings } = parseDocument(text);
    if (errors.length + warnings.length > 0 || !isCollection(contents)) return undefined;
    const comments = isJson ? "" : `${text.slice(0, contents.range[0])}${text.match(/(?<=^|\s)#.*|^%.*/gm)}`;
    return { format: isJson ? "JSON" : "YAML", tree: treeOf(contents), comments };
  } catch {
    return undefined;
  }
}

function isSame(one: Tree | undefined, other: Tree | undefined): boolean {
  if (one instanceof Map && other instanceof Map)
    return one.size === other.size && [...one].every(([key, value]) => isSame(value, other.get(key)));
  if (Array.isArray(one) && Array.isArray(other))
    return one.length === other.length && one.every((value, place) => isSame(value, other[place]));
  return one === other;
}

/** Whether some map has the keys that it keeps in another order. A script can parse as YAML, so that can matter. */
export function isReordered(one: Tree | undefined, other: Tree | undefined): boolean {
  if (Array.isArray(one) && Array.isArray(other))
    return alignedElements(one, other).some(([, before, after]) => isReordered(before, after));
  if (!(one instanceof Map && other instanceof Map)) return false;
  const [olds, news] = [
    [...one.keys()].filter((key) => other.has(key)),
    [...other.keys()].filter((key) => one.has(key)),
  ];
  return olds.some((key, place) => key !== news[place] || isReordered(one.get(key), other.get(key)));
}

/** Whether `other` is better read as an edit of `one` than as a new element. */
function isAkin(one: Tree, other: Tree): boolean {
  if (!(one instanceof Map && other instanceof Map)) return Array.isArray(one) && Array.isArray(other);
  const name = NAMES.find((key) => one.has(key) && other.has(key) && one.get(key) !== '""');
  if (name) return isSame(one.get(name), other.get(name));
  return 2 * [...one].filter(([key, value]) => isSame(value, other.get(key))).length >= one.size - 1;
}

/** A key or an element on both sides. */
type Pair = [label: string, before: Tree | undefined, after: Tree | undefined];

function alignedElements(before: Tree[], after: Tree[], likeness = [isSame, isAkin]): Pair[] {
  const [isAlike, ...looser] = likeness;
  if (!isAlike)
    return [
      ...before.map((it): Pair => ["", it, undefined]),
      ...after.map((it): Pair => ["", undefined, it]),
    ];
  const [pairs, olds, news] = [[] as Pair[], [...before], [...after]];
  let [gone, come] = [0, 0];
  const settle = () => {
    if (gone + come > 0) pairs.push(...alignedElements(olds.splice(0, gone), news.splice(0, come), looser));
    [gone, come] = [0, 0];
  };
  for (const { added, removed, value } of runs(before, after, isAlike)) {
    if (added) come += value.length;
    else if (removed) gone += value.length;
    else {
      settle();
      pairs.push(...value.map((): Pair => ["", olds.shift(), news.shift()]));
    }
  }
  settle();
  return pairs;
}

function children(tree: Tree[] | Map<string, Tree>): [string, Tree][] {
  return Array.isArray(tree) ? tree.map((it) => ["", it]) : [...tree].map(([key, it]) => [`${key}: `, it]);
}

function enclosed(sign: Line["sign"], depth: number, label: string, tree: Tree, inner: Line[]): Line[] {
  const [open, close] = Array.isArray(tree) ? "[]" : "{}";
  if (inner.length === 0) return [{ sign, depth, text: `${label}${open}${close}` }];
  return [
    { sign, depth, text: label + open },
    ...inner,
    { sign: sign === "~" ? "" : sign, depth, text: `${close}` },
  ];
}

function whole(sign: Line["sign"], depth: number, label: string, tree: Tree | undefined): Line[] {
  if (tree === undefined) return [];
  if (typeof tree === "string") return [{ sign, depth, text: label + tree }];
  return enclosed(
    sign,
    depth,
    label,
    tree,
    children(tree).flatMap(([key, it]) => whole(sign, depth + 1, key, it)),
  );
}

function among(pairs: Pair[], depth: number): Line[] {
  const isKeptLeaf = ([, one, other]: Pair) => typeof one === "string" && one === other;
  const showsLeaves = pairs.filter(isKeptLeaf).length <= CONTEXT_LEAVES;
  const lines: Line[] = [];
  let hidden = 0;
  for (const pair of pairs) {
    if (!isSame(pair[1], pair[2]) || (showsLeaves && isKeptLeaf(pair))) {
      lines.push(...compared(pair, depth));
      hidden = 0;
    } else {
      // One remark for each run, where it stands, so that a changed order shows.
      if (hidden++ > 0) lines.pop();
      lines.push({ sign: "…", depth, text: hidden === 1 ? `${pair[0]}unchanged` : `${hidden} unchanged` });
    }
  }
  return lines;
}

function compared([label, before, after]: Pair, depth: number): Line[] {
  if (before === after) return whole("", depth, label, after);
  if (before instanceof Map && after instanceof Map) {
    const keys = [...new Set([...after.keys(), ...before.keys()])];
    const pairs = keys.map((key): Pair => [`${key}: `, before.get(key), after.get(key)]);
    return enclosed("~", depth, label, after, among(pairs, depth + 1));
  }
  if (Array.isArray(before) && Array.isArray(after))
    return enclosed("~", depth, label, after, among(alignedElements(before, after), depth + 1));
  if (typeof before === "string" && typeof after === "string") {
    const [one, other] = [linesOf(before), linesOf(after)];
    return one && other && one.length + other.length > 2
      ? [{ sign: "~", depth, text: label }, ...byLine(one, other, depth + 1)]
      : [{ sign: "~", depth, text: `${label}${before} → ${after}` }];
  }
  return [...whole("−", depth, label, before), ...whole("+", depth, label, after)];
}

/** Empty if the two differ only in how they are written. */
export function byStructure(before: Document | undefined, after: Document | undefined): Line[] {
  return isSame(before?.tree, after?.tree) ? [] : compared(["", before?.tree, after?.tree], 0);
}
