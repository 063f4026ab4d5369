// Finds numbers that JavaScript would round. Postgres holds a number of any length, but JavaScript
// keeps only about 16 digits.

// Up to 15 digits with no exponent always survive, so this one test clears most JSON.
const MAY_BE_LONG = /(?:^|[\s:,[])-?\d(?:[\d.]{15}|[\d.]*e)/i;
const ESCAPE_QUOTE_OR_NUMBER = /\\.|"|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?/gi;

/** Puts quotes around each number in valid JSON that JavaScript would read as another number. */
export function quoteLongNumbers(json: string): string {
  if (!MAY_BE_LONG.test(json)) return json;
  let inString = false;
  return json.replace(ESCAPE_QUOTE_OR_NUMBER, (token) => {
    if (token === '"') inString = !inString;
    return inString || token === '"' || survives(token) ? token : `"${token}"`;
  });
}

function survives(number: string): boolean {
  const read = String(Number(number));
  return read === number || (!read.endsWith("Infinity") && digitsOf(read) === digitsOf(number));
}

/** The digits that count: "1500", "1.5e3" and "1500.00" all give "15". */
function digitsOf(number: string): string {
  return /[1-9](?:\d*[1-9])?/.exec(number.replace(/\.|e.*/gi, ""))?.[0] ?? "";
}

export const LOST_DIGITS =
  "is a whole number beyond 2^53, which may have lost digits. Pass it as text";

/** Beyond 2^53, neighbouring ids become one number, and would then share a key or a row. */
export function mayHaveLostDigits(value: unknown): boolean {
  if (Array.isArray(value)) return value.some(mayHaveLostDigits);
  return Number.isInteger(value) && !Number.isSafeInteger(value);
}
