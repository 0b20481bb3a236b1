import type { JSX } from "preact";
import { useRef } from "preact/hooks";
import { go } from "../router";

/** The namespace that a page shows, and its main button. That acts on what is typed, with or without Enter. */
export function NamespaceField({
  section,
  namespace,
  action,
  onAction,
}: {
  section: string;
  namespace: string;
  action: string;
  onAction(): void;
}): JSX.Element {
  const field = useRef<HTMLInputElement>(null);
  const follow = () => {
    const typed = field.current?.value.trim() || namespace;
    if (typed !== namespace) go(`/${section}/${encodeURIComponent(typed)}`);
  };
  return (
    <form
      class="actions"
      onSubmit={(event) => {
        event.preventDefault();
        follow();
      }}
    >
      <label class="inline">
        Namespace <input ref={field} name="namespace" key={namespace} defaultValue={namespace} />
      </label>
      <button
        type="button"
        class="primary"
        onClick={() => {
          follow();
          onAction();
        }}
      >
        {action}
      </button>
    </form>
  );
}
