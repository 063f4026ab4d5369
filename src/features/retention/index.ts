// `retention`: workers delete the finished jobs of the names that they handle.
import { ageDuration, checkKeys, isObject } from "../../options.js";
import { FINISHED } from "../../schema/types.js";
import type { WorkerFeature } from "../../worker/hooks.js";
import { repeating, restFor } from "../../worker/services/repeating.js";
import { Pruner, type Rule } from "./prune.js";

declare module "../../core/hooks.js" {
  interface Spec {
    retention?: Omit<Rule, "name">[];
  }
}

const LONGEST_REST = 60_000;

export const retention: WorkerFeature = {
  defineOptions: {
    names: ["retention"],
    read: (where, options) => ({ retention: readRules(`${where}: retention`, options.retention) }),
  },

  services(host) {
    const rules = host.specs.flatMap(({ name, retention = [] }) =>
      retention.map((rule) => ({ name, ...rule })),
    );
    if (rules.length === 0) return [];
    const rest = restFor(host, Math.min(LONGEST_REST, ...rules.map((rule) => rule.keep)));
    const pruner = new Pruner(host.tables, rules, {
      query: host.database.pooled,
      onRefused: (error) => host.reporter.error("delete some old jobs, and keeps them", error),
    });
    const step = async (): Promise<number> => ((await pruner.next()) ? 0 : rest);
    return [repeating(host, { what: "delete old jobs", step, drainStage: "last", pause: 20 })];
  },
};

function readRules(what: string, value: unknown): Omit<Rule, "name">[] {
  if (isObject(value)) checkKeys(what, value, FINISHED);
  return FINISHED.flatMap((status) => {
    const keep = isObject(value) ? value[status] : value;
    if (keep === undefined) return [];
    return { status, keep: ageDuration(isObject(value) ? `${what}.${status}` : what, keep) };
  });
}
