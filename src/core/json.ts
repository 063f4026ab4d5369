const MAX_DEPTH = 200;

/** Why a value cannot be stored. It names the place, never the value. */
export class NotJson extends Error {
  readonly path: PropertyKey[] = [];
}

/** `JSON.stringify`, but it refuses whatever JSON or jsonb would damage or reject. */
export function toJson(value: unknown, maxBytes: number): string {
  new Check(maxBytes).value(value, "");
  const text = JSON.stringify(value) ?? "null";
  // A UTF-16 unit takes at most three bytes, so most values need no count.
  if (text.length * 3 > maxBytes && Buffer.byteLength(text) > maxBytes) throw tooLarge(maxBytes);
  return text;
}

/** `payload.items[2]["odd key"]` */
export function formatPath(root: string, path: readonly PropertyKey[]): string {
  const steps = path.slice(0, 12).map((key) => {
    if (typeof key === "number") return `[${key}]`;
    const text = String(key);
    return /^[a-z_$][\w$]{0,59}$/i.test(text)
      ? `.${text}`
      : `[${JSON.stringify(text.slice(0, 60))}]`;
  });
  return root + steps.join("") + (path.length > 12 ? "…" : "");
}

class TooLarge extends NotJson {}

function tooLarge(maxBytes: number): NotJson {
  return new TooLarge(
    `is over the limit of ${maxBytes} bytes of JSON. Store the data elsewhere and pass its id, ` +
      "or raise maxPayloadBytes in createQueue",
  );
}

class Check {
  readonly #maxBytes: number;
  readonly #ancestors: object[] = [];
  // A lower bound of the size, which ends the walk of a huge value early.
  #bytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  value(value: unknown, key: string | number): void {
    switch (typeof value) {
      case "string":
        this.#text(value);
        return;
      case "number":
        if (!Number.isFinite(value)) throw new NotJson("is not a finite number");
        return;
      case "boolean":
      case "undefined":
        return;
      case "object":
        if (value !== null) this.#object(value, key);
        return;
      default:
        throw new NotJson(`is a ${typeof value}, which JSON cannot hold`);
    }
  }

  #count(bytes: number): void {
    this.#bytes += bytes;
    if (this.#bytes > this.#maxBytes) throw tooLarge(this.#maxBytes);
  }

  #text(text: string): void {
    this.#count(text.length + 2);
    if (text.includes("\0")) throw new NotJson("has a NUL character, which jsonb cannot hold");
    if (!text.isWellFormed()) throw new NotJson("has a lone surrogate, which jsonb cannot hold");
  }

  #object(value: object, key: string | number): void {
    if (this.#ancestors.includes(value)) throw new NotJson("is a cycle: it contains itself");
    if (this.#ancestors.length >= MAX_DEPTH) {
      throw new NotJson(`is nested deeper than the limit of ${MAX_DEPTH} levels`);
    }
    this.#ancestors.push(value);

    if (hasToJson(value)) {
      if (value instanceof Date && Number.isNaN(value.getTime())) {
        throw new NotJson("is an invalid Date");
      }
      this.value(value.toJSON(String(key)), key);
    } else if (Array.isArray(value)) {
      for (let index = 0; index < value.length; index++) this.#member(value[index], index);
    } else if (isPlain(value)) {
      for (const name of Object.keys(value)) this.#member(value[name], name);
    } else {
      const kind = value.constructor?.name || "class";
      throw new NotJson(`is a ${kind} instance, which JSON would not bring back. Pass plain data`);
    }
    this.#ancestors.pop();
  }

  #member(value: unknown, key: string | number): void {
    try {
      // A property that is undefined is left out and reads back the same. An element would not.
      if (value === undefined && typeof key === "string") return;
      if (value === undefined) throw new NotJson("is undefined, which JSON would turn into null");
      if (typeof key === "string") this.#text(key);
      else this.#count(1);
      this.value(value, key);
    } catch (error) {
      if (error instanceof NotJson && !(error instanceof TooLarge)) error.path.unshift(key);
      throw error;
    }
  }
}

// A Buffer has `toJSON`, but what it gives is no buffer.
function hasToJson(value: object): value is { toJSON(key: string): unknown } {
  return "toJSON" in value && typeof value.toJSON === "function" && !ArrayBuffer.isView(value);
}

// Not a comparison with Object.prototype, which test runners and `vm` contexts have their own of.
function isPlain(value: object): value is Record<string, unknown> {
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}
