// A worker under the real instrumentation of pg, which has to be set up before pg is loaded.
import { once } from "node:events";
import { createRequire } from "node:module";
import { trace } from "@opentelemetry/api";
import { PgInstrumentation } from "@opentelemetry/instrumentation-pg";
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-node";
import { sql } from "drizzle-orm";
import { input, tell } from "../../support/child.js";

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
new PgInstrumentation();
const pg = createRequire(import.meta.url)("pg");

const { drizzle } = await import("drizzle-orm/node-postgres");
const { createQueue } = await import("drizzle-jobs");
const { openTelemetry } = await import("drizzle-jobs/otel");
const schema = await import("../../../examples/shop/schema.js");

const queries = new EventTarget();
const logger = { logQuery: () => void queries.dispatchEvent(new Event("query")) };
const db = drizzle({ client: new pg.Pool({ connectionString: input.url }), logger });
const queue = createQueue(schema, { telemetry: input.telemetry ? openTelemetry() : undefined });
const report = (type: string) =>
  tell(type, {
    spans: exporter
      .getFinishedSpans()
      .map(({ name, attributes }) => attributes["db.query.text"] ?? name),
  });

const job = queue.define("job");
// The handler takes a connection for itself. With no parent span, `pool.query` would run in the context of
// whoever has just released a connection, and that is sometimes the worker, which is untraced.
const worker = queue
  .worker(db, { pollInterval: 10 })
  .handle(job, () => db.transaction((tx) => tx.execute(sql`select 'in the handler'`)));
await worker.start();
for (let count = 0; count < 20; count++) await once(queries, "query");
await report("idle");

worker.on("completed", () => {
  trace.getTracer("app").startSpan("in the listener").end();
  void report("worked");
});
await job.schedule(db, "soon", { cron: "* * * * * *" });
