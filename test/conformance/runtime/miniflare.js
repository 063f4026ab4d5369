// Runs a bundled Worker in workerd, sends it each request in turn, and prints the answers and its log.
import { readFile } from "node:fs/promises";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";

const { bundle, database, requests } = JSON.parse(process.argv[2]);
const logs = [];
const miniflare = new Miniflare(
  convertV4MiniflareOptions({
    modules: true,
    script: await readFile(bundle, "utf8"),
    compatibilityDate: "2026-12-01",
    compatibilityFlags: ["nodejs_compat"],
    hyperdrives: { HYPERDRIVE: database },
    unsafeTriggerHandlers: true, // lets a request start `scheduled`
    handleStructuredLogs: ({ message }) => logs.push(message),
    // Both would reach out to Cloudflare.
    cf: false,
    telemetry: { enabled: false },
  }),
);

const answers = [];
try {
  const { origin } = await miniflare.ready;
  for (const [path, body] of requests) {
    const post = body === undefined ? {} : { method: "POST", headers: { origin }, body };
    const response = await fetch(origin + path, post);
    answers.push({ status: response.status, text: await response.text() });
  }
} finally {
  await miniflare.dispose();
}
console.log(JSON.stringify({ answers, logs }));
