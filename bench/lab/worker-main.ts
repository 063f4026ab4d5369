// One worker process. `workers.ts` starts it and reads its messages.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { SYSTEMS, type SystemId } from "../systems/index.js";
import type { Handle, Place, Work } from "../systems/system.js";
import { now } from "./numbers.js";
import { startProfile } from "./profile.js";

export interface Assignment {
  system: SystemId;
  place: Place;
  work: Work;
  /** On this many jobs the process reports at once, and not up to 10 ms later. */
  expected: number;
  profile: string | undefined;
  /** Sampling takes a fiftieth of a core, which would add up with many processes. */
  samplesMemory: boolean;
}

export interface Tally {
  /** The numbers of the jobs that ran, in the order they started. */
  ran: number[];
  /** Milliseconds from enqueue to start, for jobs that carry their time. */
  waits: number[];
  /** When each handler started and ended, under a limit that is reached. */
  spans: [start: number, end: number][];
  peakBytes: number;
}

/** A number is the count of jobs started so far. */
export type Message = "ready" | number | Tally;

const { system, place, work, expected, profile, samplesMemory }: Assignment = JSON.parse(
  process.argv[2] ?? "",
);
const send = (message: Message) => process.send?.(message);
const ran: number[] = [];
const waits: number[] = [];
const spans: Tally["spans"] = [];

let report: NodeJS.Timeout | undefined;

function reportCount(): void {
  report = undefined;
  send(ran.length);
}

async function recordedSleep(): Promise<void> {
  const start = now();
  await sleep(work.sleep);
  spans.push([start, now()]);
}

const handle: Handle = ({ n, sentAt }) => {
  if (sentAt !== undefined) waits.push(now() - sentAt);
  if (ran.push(n) === expected) send(ran.length);
  if (!report) report = setTimeout(reportCount, 10);
  if (work.hold) return new Promise(() => {});
  if (place.kind === "scarce") return recordedSleep();
  return work.sleep ? sleep(work.sleep) : undefined;
};

// Sampled, because the kernel's own peak starts at the size of the parent process.
let peakBytes = 0;
function sampleMemory(): void {
  peakBytes = Math.max(peakBytes, process.memoryUsage.rss());
}
if (samplesMemory) setInterval(sampleMemory, 10);

process.on("disconnect", () => process.exit());

const begin = await (await SYSTEMS[system].load()).worker(place, work, handle);
const stopProfile = profile ? await startProfile(profile) : undefined;
send("ready");

await once(process, "message");
// Some systems resolve only when they stop. A rejection ends the process, and so the run.
void begin();

await once(process, "message");
await stopProfile?.();
send({ ran, waits, spans, peakBytes });
