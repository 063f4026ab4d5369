// Checks of which enqueue options may be given together.
import { JobsError } from "../../errors.js";
import type { EnqueueOptions } from "../../types/enqueue.js";

type Option = keyof EnqueueOptions;

export function checkNeeds(
  where: string,
  given: EnqueueOptions,
  option: Option,
  needed: Option,
): void {
  if (given[option] === undefined || given[needed] !== undefined) return;
  throw new JobsError("INVALID_OPTION", `${where}: ${option} needs a ${needed}.`);
}

export function checkApart(
  where: string,
  given: EnqueueOptions,
  one: Option,
  others: Option[],
): void {
  const other = given[one] !== undefined && others.find((name) => given[name] !== undefined);
  if (!other) return;
  throw new JobsError("INVALID_OPTION", `${where}: give either ${one} or ${other}, not both.`);
}
