// Checks the `limit` and `keyLimit` options of a definition.
import { isDeepStrictEqual } from "node:util";
import { keyOption } from "../../core/enqueue/keys.js";
import type { TablesAndFeatures } from "../../core/hooks.js";
import { JobsError } from "../../errors.js";
import { checkFunction, checkKeys, MAX_INT, periodDuration, wholeNumber } from "../../options.js";
import type { DefineOptions, LimitOptions } from "../../types/define-options.js";
import type { Limit } from "./room.js";

declare module "../../core/hooks.js" {
  interface Spec {
    limits?: Limits | undefined;
  }
}

export interface Limits {
  /** The limit on all the jobs of the name. */
  whole: Limit;
  /** If the name is in a group, `whole` counts the jobs of all the names in that group. */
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
  // A hot reload defines the names again one by one, so their limits may differ for a moment.
  for (const { name, limits } of group === undefined || hotReload ? [] : specs.values()) {
    if (limits?.group !== group || isDeepStrictEqual(limits?.whole, whole)) continue;
    throw new JobsError(
      "INVALID_OPTION",
      `${where}: limit differs from that of "${name}", which is in the same group. Give both definitions the same limit object.`,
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
  // A `keyLimit` with only a `key` is useful, because it makes the keys take turns.
  if (options.concurrency === undefined && rate === undefined && otherKey !== "key") {
    throw new JobsError("INVALID_OPTION", `${what} needs a concurrency, a rate or both.`);
  }
  const limit = { ...UNLIMITED, concurrency: wholeNumber(`${what}.concurrency`, concurrency, 1) };
  if (rate === undefined) return limit;

  checkKeys(`${what}.rate`, rate, ["max", "per"]);
  const per = periodDuration(`${what}.rate.per`, rate.per);
  // The rate counts claims, and a handler starts a moment after its claim. Without a margin, one
  // period's late starts and the next period's early ones could together exceed `max`.
  const margin = Math.min(per / 20, 250);
  return {
    ...limit,
    max: wholeNumber(`${what}.rate.max`, rate.max, 1),
    per: per + margin,
    period: per,
  };
}
