import { now } from "./numbers.js";
import { CONNECTIONS, type Run } from "./run.js";

/** Calls `action` over and over from every connection, for a time. */
export async function repeat(milliseconds: number, action: () => Promise<unknown>) {
  const start = now();
  let calls = 0;
  async function loop(): Promise<void> {
    while (now() - start < milliseconds) {
      await action();
      calls++;
    }
  }
  await Promise.all(Array.from({ length: CONNECTIONS }, loop));
  return { calls, rate: (calls / (now() - start)) * 1000 };
}

/** Warms up for a second, measures for three, and checks that each call stored one job. */
export async function enqueueRate(
  run: Run,
  enqueueFor: (milliseconds: number) => ReturnType<typeof repeat>,
) {
  const warmUp = await enqueueFor(run.lab.scaled(1000));
  await run.level();
  const { calls, rate } = await run.profiled(() => enqueueFor(run.lab.scaled(3000)));
  const stored = (await run.client.remaining()) - warmUp.calls;
  if (stored !== calls) throw new Error(`${calls} calls left ${stored} jobs.`);
  return { rate };
}
