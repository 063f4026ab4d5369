import { expect } from "vitest";
import { launch } from "../support/processes.js";
import { postgresTest, testDatabase } from "../support/shop.js";

postgresTest.for([false, true])(
  "under pg's instrumentation an idle worker makes no span, and the app's code does (telemetry: %s)",
  async (telemetry) => {
    const program = new URL("programs/instrumented.ts", import.meta.url);
    const child = launch(program, { url: await testDatabase(), telemetry });
    expect((await child.message("idle")).spans).toEqual([]);

    const ours = telemetry ? ["send job", "process job"] : [];
    expect((await child.message("worked")).spans).toEqual(
      expect.arrayContaining(["select 'in the handler'", "in the listener", ...ours]),
    );
  },
);
