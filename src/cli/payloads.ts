import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { fromJson, NotJson } from "../core/json.js";
import { misuse } from "./errors.js";

const JSON_RULES = "JSON has double quotes, and no comments, trailing commas, NaN or code fences.";
const LINES_RULE = "With --lines, each line is one whole payload, with no array around them.";

/** From an argument, a file or stdin. `fileHint` follows the error for a file that is not JSON. */
export async function readPayloads(
  given: string | undefined,
  { file, lines }: { file?: string; lines?: true },
  fileHint: string,
): Promise<unknown[]> {
  if (given !== undefined && file !== undefined)
    throw misuse("Give a payload or --file, not both.");
  const source = given === "-" ? given : file;
  const text = source === undefined ? given : await readText(source);

  if (text === undefined && lines) throw misuse("--lines needs --file, or - for stdin.");
  if (text === undefined) return [undefined];
  if (lines) return parseLines(text);
  const hint = source
    ? fileHint
    : `Quote it for the shell, as in '{"orderId": 42}' or '"some text"'.`;
  return [parsePayload("The payload", text, hint)];
}

/** The text of a file, or of stdin for "-". */
async function readText(file: string): Promise<string> {
  const bytes = await (file === "-" ? buffer(process.stdin) : readFile(file)).catch((error) => {
    throw misuse(`Could not read the payload: ${error.message}`);
  });
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw misuse(`${file === "-" ? "The input" : file} is not UTF-8. Save it as UTF-8.`);
  }
}

/** One payload for each line that is not blank. */
export function parseLines(text: string): unknown[] {
  return text
    .split(/\r\n?|\n/)
    .flatMap((line, index) =>
      line.trim() ? [parsePayload(`Line ${index + 1}`, line, LINES_RULE)] : [],
    );
}

export function parsePayload(what: string, text: string, hint: string): unknown {
  if (text.trim() === "") throw misuse(`${what} is empty.`);
  try {
    return fromJson(text);
  } catch (error) {
    if (error instanceof NotJson) {
      const where = error.path.length > 0 ? ` at "${String(error.path.at(-1))}"` : "";
      throw misuse(`${what} has a number${where} that would lose digits. Put it in quotes.`);
    }
    if (!(error instanceof SyntaxError)) throw error;
    // The parser's own message quotes the payload.
    const position = /at position (\d+)/.exec(error.message)?.[1];
    const place = position ? ` (at character ${Number(position) + 1})` : "";
    throw misuse(`${what} is not valid JSON${place}.`, JSON_RULES, ...(hint ? [hint] : []));
  }
}
