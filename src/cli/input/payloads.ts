// Reads the JSON that `enqueue` and `send` take, from an argument, a file or stdin. Input is read
// piece by piece, so that a file of any size is accepted or refused in little memory.
import { createReadStream } from "node:fs";
import { readJson } from "../../admin/filters/user-input.js";
import { type CliError, misuse } from "../errors.js";

const LINES_RULE = "With --lines, each line is one whole payload, with no array around them.";

export interface Input {
  /** The argument, which is the text itself, or "-" for stdin. */
  given: string | undefined;
  file: string | undefined;
  maxPayloadBytes: number;
}

export interface Line {
  number: number;
  length: number;
  payload: unknown;
}

/** The whole input as one payload. `fileHint` follows the error for a file that is not JSON. */
export async function readPayload(input: Input, fileHint: string): Promise<unknown> {
  const { given, file } = input;
  if (given === undefined && file === undefined) return undefined;
  const isArgument = given !== undefined && given !== "-";
  const hint = isArgument
    ? `Quote it for the shell, as in '{"orderId": 42}' or '"some text"'.`
    : fileHint;

  let text = "";
  for await (const piece of piecesOf(input)) {
    text += piece;
    if (isTooLong(text, input)) throw tooLong("The payload", input, fileHint);
  }
  return parsePayload("The payload", text, hint);
}

/** One payload for each line that is not blank. */
export async function* readLines(input: Input): AsyncGenerator<Line> {
  if (input.given === undefined && input.file === undefined) {
    throw misuse("--lines needs --file, or - for stdin.");
  }
  let number = 1;
  let text = "";
  const endLine = (): Line[] => {
    const lines = text.trim()
      ? [{ number, length: text.length, payload: parsePayload(`Line ${number}`, text, LINES_RULE) }]
      : [];
    number++;
    text = "";
    return lines;
  };

  let endsInReturn = false;
  for await (const piece of piecesOf(input)) {
    // The two halves of a Windows line end can come in different pieces.
    const parts = (endsInReturn ? piece.replace(/^\n/, "") : piece).split(/\r\n?|\n/);
    endsInReturn = piece.endsWith("\r");
    for (const [place, part] of parts.entries()) {
      if (place > 0) yield* endLine();
      text += part;
      if (isTooLong(text, input)) throw tooLong(`Line ${number}`, input, LINES_RULE);
    }
  }
  yield* endLine();
}

async function* piecesOf({ given, file }: Input): AsyncGenerator<string> {
  if (given !== undefined && file !== undefined)
    throw misuse("Give a payload or --file, not both.");
  if (given !== undefined && given !== "-") return yield given;

  const path = file ?? "-";
  const decoder = new TextDecoder("utf-8", { fatal: true });
  try {
    for await (const bytes of path === "-" ? process.stdin : createReadStream(path)) {
      yield decoder.decode(bytes, { stream: true });
    }
    yield decoder.decode();
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    throw code === "ERR_ENCODING_INVALID_ENCODED_DATA"
      ? misuse(`${path === "-" ? "The input" : path} is not UTF-8. Save it as UTF-8.`)
      : misuse(`Could not read the payload: ${message}`);
  }
}

/** Text may be longer than its payload: it can be indented, and an escape takes six characters. */
function isTooLong(text: string, { maxPayloadBytes }: Input): boolean {
  return text.length > Math.max(6 * maxPayloadBytes, 2 ** 20);
}

function tooLong(what: string, { maxPayloadBytes }: Input, hint: string): CliError {
  const reason = `${what} is over the limit of ${maxPayloadBytes} bytes of JSON.`;
  return hint ? misuse(reason, hint) : misuse(reason);
}

export function parsePayload(what: string, text: string, hint: string): unknown {
  if (text.trim() === "") throw misuse(`${what} is empty.`);
  const hints = hint ? [hint] : [];
  return readJson(what, text, (reason, rules) =>
    rules ? misuse(reason, rules, ...hints) : misuse(reason),
  );
}
