// Reads ids and JSON as people type them, in the same way for the CLI and the dashboard.
import { fromJson, NotJson } from "../../payloads/json.js";

const JSON_RULES =
  "JSON has straight double quotes, and no comments, trailing commas, NaN or code fences.";

/** "#42" means 42. */
export function withoutHash(text: string): string {
  return text.trim().replace(/^#\s*/, "");
}

/**
 * Parses JSON. `refuse` makes the error to throw, and gets a reminder of JSON's `rules` if the
 * syntax is wrong.
 */
export function readJson(
  what: string,
  text: string,
  refuse: (reason: string, rules?: string) => Error,
): unknown {
  try {
    return fromJson(text);
  } catch (error) {
    if (error instanceof NotJson) {
      const where = error.path.length > 0 ? ` at "${String(error.path.at(-1))}"` : "";
      throw refuse(`${what} has a number${where} that would lose digits. Put it in quotes.`);
    }
    if (!(error instanceof SyntaxError)) throw error;
    // The parser's own message is not shown, because it quotes the text, which may be private.
    const position = /at position (\d+)/.exec(error.message)?.[1];
    const place = position ? ` (at character ${Number(position) + 1})` : "";
    throw refuse(`${what} is not valid JSON${place}.`, JSON_RULES);
  }
}
