import { isDeepStrictEqual } from "node:util";
import { keyOption } from "../../core/enqueue/keys.js";
import type { TablesAndFeatures } from "../../core/seams.js";
import { JobsError } from "../../errors.js";
import { checkFunction, checkKeys, MAX_INT, periodDuration, wholeNumber } from "../../options.js";
import type { DefineOptions, LimitOptions } from "../../types/queue.js";
import type { Limit } from "./room.js";

declare module "../../core/seams.js" {
  interface Spec {
    limits?: Limits | undefined;
  }
}

export interface Limits {
  whole: Limit;
  /** If it has one, `whole` counts the jobs of all the names in it. */
  group: string | undefined;
  perKey: Limit | undefined;
  keyOf: ((payload: unknown) => unknown) | undefined;
}

const UNLIMITED: Limit = { concurrency: MAX_INT, max: MAX_INT, per: 0 };

export function limitsOption(
  where: string,
  { limit, keyLimit }: DefineOptions,
  { specs, hotReload }: TablesAndFeatures,
): Limits | undefined {
  if (limit === undefined && keyLimit === undefined) return undefined;
  const whole = limit === undefined ? UNLIMITED : readLimit(`${where}: limit`, limit, "group");
  const group =
    limit?.group === undefined ? undefined : keyOption(`${where}: limit.group`, limit.group);
  // After a reload, the others may be about to change too.
  for (const { name, limits } of group === undefined || hotReload ? [] : specs.values()) {
    if (limits?.group !== group || isDeepStrictEqual(limits?.whole, whole)) continue;
    throw new JobsError(
      "INVALID_OPTION",
      `${where}: limit has other numbers than that of "${name}", which is in the same group. Give both the same object.`,
    );
  }
  if (keyLimit === undefined) return { whole, group, perKey: undefined, keyOf: undefined };

  const perKey = readLimit(`${where}: keyLimit`, keyLimit, "key");
  checkFunction(`${where}: keyLimit.key`, keyLimit.key);
  return { whole, group, perKey, keyOf: keyLimit.key };
}

function readLimit(what: string, options: LimitOptions, otherKey: "group" | "key"): Limit {
  checkKeys(what, options, [otherKey, "concurrency", "rate"]);
  const { concurrency = MAX_INT, rate } = options;
  // A key alone is of use: it takes the keys in turn.
  if (options.concurrency === undefined && rate === undefined && otherKey !== "key") {
    throw new JobsError("INVALID_OPTION", `${what} needs a concurrency, a rate or both.`);
  }
  const limit = { ...UNLIMITED, concurrency: wholeNumber(`${what}.concurrency`, concurrency, 1) };
  if (rate === undefined) return limit;

  checkKeys(`${what}.rate`, rate, ["max", "per"]);
  const per = periodDuration(`${what}.rate.per`, rate.per);
  // The rate counts claims, and a handler starts a moment after its claim. The margin keeps that
  // moment from crowding two periods' calls together.
  const margin = Math.min(per / 20, 250);
  return {
    ...limit,
    max: wholeNumber(`${what}.rate.max`, rate.max, 1),
    per: per + margin,
    period: per,
  };
}
