// Boils an error down to the words that tell its cause. causes.ts groups errors by them.
import type { Chain } from "./last-error.js";

/** So many characters of each message are enough, and more would be slow to read. */
export const MESSAGE_LENGTH = 600;
/** Fewer words than fit in those, so that a longer id does not move the cut. */
const MAX_WORDS = 30;

/** Stands for an id, a host, an address or another value, or for several in a row. */
export const VALUE = "*";
/** Starts a word that is likely to tell causes apart, such as a code. */
export const TELLING = "!";
/** Starts the word that holds an error's own name, code and status. */
export const HEADING = "#";

/** The statuses that HTTP and SMTP servers really send. */
const STATUS =
  "20[0-4]|30[1-478]|4(?:0\\d|1[0-35]|2[1-489]|31|5[0-24]|99)|5(?:0[0-47]|2\\d|3[05]|5[0-4])";
const BEFORE_STATUS = String.raw`\b(?:status(?:_?code)?|code|http(?:/[\d.]+)?|smtp|response|responded|returned|answered|replied|received|got|failed|rejected|error)(?: with| an?| of)?[\s:=([]{1,3}`;
const AFTER_STATUS = String.raw`:? \(?(?:bad |unauth|payment|forbidden|not found|method|request|conflict|gone|unproc|too many|internal|service|gateway)`;

const QUOTED = /"(?:[^"\\]|\\.)*"?|(?<![\p{L}\d])'[^']*'|`[^`]*`|“[^”]*”|‘[^’]*’|«[^»]*»/gu;

/** In order. The first rules save what the later ones would drop. */
const REWRITES: [RegExp, (...groups: string[]) => string][] = [
  // Drizzle's error is the statement, and its cause says what went wrong.
  [/^Failed query:.*/s, () => "Failed query"],
  // The telling fields of a JSON body, or of zod's list of issues.
  [/"(?:status_?code|status|code)":\s*(\d{1,6})\b/gi, (_, code) => ` ${TELLING}${code} `],
  [
    /"(?:code|type|error|reason|message|detail|title)":\s*"((?:[^"\\]|\\.)*)"/gi,
    (_, text = "") => text.replaceAll('\\"', '"'),
  ],
  [/"path":\s*\[([^\]]*)\]/g, (_, path = "") => path.replace(/"(\w+)"/g, `${TELLING}$1`)],
  // A name from the code or the schema, which these words put in quotes.
  [
    /\b(constraint|relation|table|column|fields|reading|setting|property|module|package):? \(?["'`]([\w@./-]+)["'`]/g,
    (_, word, name = "") => `${word} ${TELLING}${name.replace(/\d+/g, "0")}`,
  ],
  [/^([\w.$]+) is not (?=a function|defined|iterable)/, (_, name) => `${TELLING}${name} is not `],
  [QUOTED, () => ` ${VALUE} `],
  [/\b[a-z][a-z\d+]{1,20}:\/\/\S+/gi, () => VALUE],
  [/=\([^)]*\)/g, () => ` ${VALUE}`],
  // Node puts the host after these codes, and a host need not have a dot.
  [
    /\b(ENOTFOUND|EAI_AGAIN|ECONNREFUSED|ETIMEDOUT|E\w+UNREACH) \S+/g,
    (_, code) => `${code} ${VALUE}`,
  ],
  [/(?<=\bexit(?:ed with)? (?:code|status):? )\d{1,3}\b/gi, (code) => TELLING + code],
  // A status comes first, after a word that says so, last after a URL, or before its own phrase.
  [
    new RegExp(
      String.raw`(?<![\w!./-])(?:(?<=^|${BEFORE_STATUS})(?:${STATUS})(?![.:/-]?\w)|(?:${STATUS})(?=${AFTER_STATUS})|(?<=\* )(?:${STATUS})$)`,
      "gi",
    ),
    (status) => ` ${TELLING}${status} `,
  ],
  // Scripts that put no space between a word and a number.
  [
    /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}ー]+/gu,
    (words) => ` ${words} `,
  ],
];

const WORD = /[\p{L}\p{M}\d_!*@.:/\\$+-]+/gu;
const CODE = /^(?:E[A-Z]{3,}|[A-Z][A-Z\d]*(?:_[A-Z][A-Z\d]*)+|[a-z]+(?:_[a-z]+)+)$/;
/** What tells most ids such as `cus_xkqpzabc` from codes such as `invalid_auth`. */
const UNSPEAKABLE = /[b-df-hj-np-tv-xz]{4}/;
/** A digit, or the marks of an address, a host or a path, or hex that happens to have no digit. */
const NOT_A_WORD = /[\d@/\\]|.[.:].|^[a-f-]{8,}$/iu;
/** Letters in the case of a word, an abbreviation or a name from code, which a random id rarely has. */
const WORD_CASE =
  /^(?:\p{Lu}+s?|\p{Lu}{0,5}\p{Ll}+(?:\p{Lu}\p{Ll}{2,})*(?:Id|To|Of|By|At|\p{Lu}{2,4})?)$/u;

/** The words of the messages that have been read, with zeros for their long numbers. */
export type KnownMessages = Map<string, string[]>;

export function wordsOf(chain: Chain, known: KnownMessages = new Map()): string[] {
  const errors = chain.map(({ name, code = "", status = "", message }) =>
    [
      `${HEADING}${name}:${code}:${status}`,
      ...recall(message.slice(0, MESSAGE_LENGTH), known),
    ].join("\n"),
  );
  // An AggregateError has a member for each address that it tried.
  return [...new Set(errors)].flatMap((error) => error.split("\n"));
}

/**
 * Thousands of messages may differ only in an id, and one reading does for them all. No rule looks at
 * which digits a number of four or more has, but some keep it, and then the message is read as it is.
 */
function recall(message: string, known: KnownMessages): string[] {
  const zeroed = message.replace(/\d{4,}/g, (digits) => "0".repeat(digits.length));
  const words = known.get(zeroed) ?? messageWords(zeroed);
  known.set(zeroed, words);
  return words.some((word) => word.includes("0000")) ? messageWords(message) : words;
}

function messageWords(message: string): string[] {
  let text = message.replaceAll(TELLING, " ");
  for (const [pattern, rewrite] of REWRITES) text = text.replace(pattern, rewrite);
  return (text.match(WORD) ?? [])
    .map((word) => word.replace(/^[.:-]+|(?<![.:-])[.:-]+$/g, ""))
    .filter(Boolean)
    .map(judge)
    .filter((word, place, all) => word !== VALUE || all[place - 1] !== VALUE)
    .slice(0, MAX_WORDS);
}

function judge(word: string): string {
  if (word.startsWith(TELLING)) return word;
  if (CODE.test(word) && !UNSPEAKABLE.test(word)) return TELLING + word;
  const isRandom = (part: string): boolean => /^[a-z]{6,}$/i.test(part) && !WORD_CASE.test(part);
  return NOT_A_WORD.test(word) || word.split(/[_-]/).some(isRandom) ? VALUE : word;
}
