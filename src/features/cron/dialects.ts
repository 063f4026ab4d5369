// Recognizes cron expressions that people bring from other schedulers. Some look like ours but mean
// other times: AWS's daily `0 12 * * ? *` has six fields, so here it would tick every hour. Such an
// expression is refused, and the error shows how to write it here. Only schedules that are being
// saved are checked, so a stored schedule keeps ticking as it always has.
import { DAY, HOUR, MINUTE, parseDuration, SECOND } from "../../duration.js";
import { JobsError } from "../../errors.js";
import { describe } from "../../options.js";

/** The range of each field from seconds to months. */
const RANGES = [
  [0, 59],
  [0, 59],
  [0, 23],
  [1, 31],
  [1, 12],
] as const;
const [DAY_OF_MONTH, WEEKDAY] = [3, 5];
const WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/** Each of these returns the reason to refuse an expression that is in its dialect. */
const DIALECTS = [zonePrefix, aws, quartz, jenkins, interval, bareNickname];

/** Returns the expression to store, or throws. The fields of `cron` must be one space apart. */
export function inOurDialect(what: string, cron: string): string {
  for (const dialect of DIALECTS) {
    const reason = dialect(cron);
    if (reason) throw new JobsError("INVALID_SCHEDULE", `${what}: ${describe(cron)} ${reason}.`);
  }
  return mapFields(cron, withRanges);
}

/**
 * Calls `change` for each field. Place 0 is the seconds, so a five-field expression starts at 1.
 */
function mapFields(cron: string, change: (field: string, place: number) => string): string {
  const fields = cron.split(" ");
  const first = fields.length === 5 ? 1 : 0;
  return fields.map((field, index) => change(field, first + index)).join(" ");
}

/** `5/15` means `5-59/15` wherever it is allowed, and Croner takes only the latter. */
function withRanges(field: string, place: number): string {
  const range = RANGES[place];
  if (!range) return field;
  return field.replace(/(?<=^|,)(\d*|[a-z]{3})\//gi, (_, start: string) => {
    if (start === "" || Number(start) === range[0]) return "*/";
    return `${start}-${/\d/.test(start) ? range[1] : "DEC"}/`;
  });
}

function zonePrefix(cron: string): string | undefined {
  const [, zone, rest] = /^(?:CRON_)?TZ=(\S+) (.+)$/i.exec(cron) ?? [];
  return zone && `has a time zone in it. Write { cron: "${rest}", timeZone: "${zone}" }`;
}

/**
 * AWS puts the minutes first and a year last, with a `?` for the day of the month or the weekday.
 */
function aws(cron: string): string | undefined {
  const [, wrapped] = /^cron ?\((.*)\)$/i.exec(cron) ?? [];
  const fields = (wrapped ?? cron).trim().split(" ");
  const [minute, hour, day, month, weekday = "", year = ""] = fields;
  const isAws = wrapped || day === "?" || weekday === "?" || /^\d{4}/.test(year);
  if (fields.length !== 6 || !isAws) return undefined;

  const five = [minute, hour, day, month, namedWeekdays(weekday)].join(" ").replaceAll("?", "*");
  const ours = year === "*" ? five : `0 ${five} ${year}`;
  return `is in AWS's form, with a year last. Here, six fields have seconds first. Write "${ours}"`;
}

/** Quartz counts Sunday as 1. Spring, whose expressions look the same, counts Monday as 1. */
function quartz(cron: string): string | undefined {
  if (!cron.includes("?")) return undefined;
  const ours = mapFields(cron, (field, place) =>
    field === "?" && (place === DAY_OF_MONTH || place === WEEKDAY) ? "*" : field,
  );
  if (ours.includes("?")) return 'has a "?" where only a day can have one. Write a number or "*"';
  if (cron.split(" ").length < 6) return undefined;

  const named = mapFields(ours, (field, place) =>
    place === WEEKDAY ? namedWeekdays(field) : field,
  );
  if (named === ours) return undefined;
  return `has a weekday by number, and 1 is Sunday in Quartz but Monday here. Write "${named}" for Quartz's meaning, or "${ours}" for ours`;
}

/**
 * Replaces weekday numbers with names, counting from Sunday as AWS and Quartz do. A number after
 * `#` or `/` is not a weekday.
 */
function namedWeekdays(field: string): string {
  return field.replace(/(?<![#/\d])[1-7](?!\d)/g, (day) => WEEKDAYS[Number(day) - 1] as string);
}

/** `H` stands for a value that Jenkins picks, perhaps from a range: `H(0-29)`. */
function jenkins(cron: string): string | undefined {
  const ours = mapFields(cron, (field, place) =>
    field.replace(/\bH\b(?:\((\d+)-(\d+)\))?(\/)?/g, (_, from, to, step) => {
      if (step) return from ? `${from}-${to}/` : "*/";
      return from ?? String(RANGES[place]?.[0] ?? 0);
    }),
  );
  return ours === cron ? undefined : `has Jenkins's H, which picks a time. Write "${ours}"`;
}

/** A unit, the next larger one, and the expression that ticks every `n` of them. */
const STEPS: [number, number, (n: string) => string][] = [
  [SECOND, MINUTE, (n) => `${n} * * * * *`],
  [MINUTE, HOUR, (n) => `${n} * * * *`],
  [HOUR, DAY, (n) => `0 ${n} * * *`],
  [DAY, DAY, () => "0 0 * * *"],
];

/** `rate(5 minutes)`, `@every 5m`, `every 2 hours` or just `5m`. */
function interval(cron: string): string | undefined {
  const ms = parseDuration(cron.replace(/^(?:@?every |rate ?\()|\)$/gi, ""));
  if (!ms) return undefined;
  const step = STEPS.findLast(([unit, larger]) => ms % unit === 0 && larger % ms === 0);
  if (!step) {
    return 'is an interval, and a cron expression can only have one that divides a minute, an hour or a day. List the times, as in "0 6,15 * * *"';
  }
  const [unit, , spell] = step;
  return `is an interval, not a cron expression. Write "${spell(ms === unit ? "*" : `*/${ms / unit}`)}"`;
}

/** Recognizes systemd's nicknames, which have no `@`. */
function bareNickname(cron: string): string | undefined {
  const isNickname = /^(hourly|daily|weekly|monthly|yearly)$/i.test(cron);
  return isNickname ? `is not a cron expression. Write "@${cron.toLowerCase()}"` : undefined;
}
