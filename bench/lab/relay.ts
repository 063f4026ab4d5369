import { fork } from "node:child_process";
import { once } from "node:events";
import { withClient } from "../../test/support/databases.js";
import type { Place } from "../systems/system.js";
import { format, now, percentile } from "./numbers.js";

/** How far the measured delay may be from the one that was asked for, as a share of it. */
const TOLERANCE = 0.3;
/** The milliseconds that the extra hop and the relay's waking up take, which it need not wait. */
const OVERHEAD = 0.25;

export interface Relay {
  /** The same servers, reached through the relay. */
  place: Place;
  /** The milliseconds that it was measured to add each way. */
  delay: number;
  stop(): Promise<void>;
}

/** The lowest tenth of the times, which other work on the machine moves least. */
function roundTrip(url: string): Promise<number> {
  return withClient(url, async (client) => {
    const times: number[] = [];
    for (let n = 0; n < 200; n++) {
      const start = now();
      await client.query("select");
      times.push(now() - start);
    }
    return percentile(times, 0.1);
  });
}

/** Puts `delay` milliseconds each way between a worker and whichever server holds its jobs. */
export async function startRelay(direct: Place, delay: number): Promise<Relay> {
  const url = new URL(direct.postgres);
  const { server } = direct;
  const ports = [Number(url.port), direct.redisPort, ...(server ? [server.worker] : [])];
  const settings = JSON.stringify({ delay: delay - OVERHEAD, ports });
  const child = fork(new URL("relay-main.ts", import.meta.url), [settings]);
  const exited = once(child, "exit");
  async function stop(): Promise<void> {
    child.kill("SIGKILL");
    await exited;
  }

  try {
    const [[postgresPort, redisPort, toWorker]] = await Promise.race([
      once(child, "message"),
      exited.then(() => Promise.reject(new Error("The relay ended."))),
    ]);
    url.port = postgresPort;
    const added = ((await roundTrip(url.href)) - (await roundTrip(direct.postgres))) / 2;
    if (Math.abs(added - delay) > TOLERANCE * delay) {
      throw new Error(`The relay adds ${format(added)} ms each way, and not ${delay}.`);
    }
    const place = {
      ...direct,
      postgres: url.href,
      redisPort,
      server: server && { ...server, toWorker },
    };
    return { place, delay: added, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
