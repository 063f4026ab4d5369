// Which programs a test runs, and where and how each is interrupted.
import type { Random } from "../../soak/random.js";
import type { Point } from "./handler.js";
import type { Payload } from "./jobs.js";
import { generate, isNativeRace, nodesOf, type Program, withSleepAfter } from "./program.js";

/** "stop" lets running steps finish, and "cut" is a stop with no grace. */
export type How = "kill" | "cut" | "stop" | "park" | "throw" | "cancel";

/**
 * Each round has a worker process of its own, which ends as its first interruption says. The kills come
 * first, since the jobs that a dead worker had just parked are looked at only some ten seconds later.
 */
export const ROUNDS: How[][] = [["kill"], ["kill"], ["cut"], ["stop"], ["park", "throw", "cancel"]];

export interface Plan extends Point {
  how: How;
  round: number;
  lap: number;
  /** The job is interrupted when it comes to the point for this time. The second is often a replay. */
  arrival: number;
}

function pointsOf({ root }: Program): Point[] {
  return nodesOf(root).flatMap((node): Point[] => {
    const before: Point = { node: node.id, phase: "before" };
    const hasEnd = node.kind === "step" || node.kind === "job.race" || isNativeRace(node);
    if (hasEnd) return [before, { ...before, phase: "after" }];
    return "parts" in node ? [] : [before];
  });
}

/** Points at which the engine has to do something special, and which few programs have many of. */
function delicatePointsOf({ root, laps }: Program): Point[] {
  return nodesOf(root).flatMap((node): Point[] => {
    const restarts = node === root && laps > 1;
    if (isNativeRace(node) || restarts || "chunks" in node)
      return [{ node: node.id, phase: "after" }];
    return node.kind === "pause" && node.ms > 200 ? [{ node: node.id, phase: "before" }] : [];
  });
}

/** `count` programs with one interruption each, and one small program with each interruption at each point. */
export function planJobs(seed: string, random: Random, count: number): Payload<Plan>[] {
  const ways = ROUNDS.flatMap((hows, round) => hows.map((how) => ({ how, round })));
  const planned = (seed: string, program: Program, point: Point, way: number, arrival = 1) => {
    const { how, round } = ways[way % ways.length];
    // The last lap has no restart at which to be interrupted.
    const laps = program.laps - Number(point.node === program.root.id);
    const lap = random.stream(`lap ${seed} ${way}`).between(0, laps - 1);
    return {
      seed,
      program: how === "park" ? withSleepAfter(program, point.node) : program,
      // To hold a replay at a plain await for long would be to make it stall, which may be refused.
      plan: {
        ...point,
        how,
        round,
        lap,
        arrival: how === "throw" || how === "cancel" ? arrival : 1,
      },
    };
  };

  const jobs = Array.from({ length: count }, (_, index) => {
    const own = random.stream(index);
    const program = generate(own, own.pick([2, 3, 3]));
    const delicate = delicatePointsOf(program);
    const point = own.pick(delicate.length > 0 && own.oneIn(2) ? delicate : pointsOf(program));
    return planned(`${seed}/${index}`, program, point, index, own.between(1, 2));
  });
  const small = generate(random.stream("small"), 2);
  const everywhere = pointsOf(small).flatMap((point) =>
    ways.map((_, way) => planned(`${seed}/small`, small, point, way)),
  );
  return [...jobs, ...everywhere];
}
