// OpenTelemetry's instrumentation of a driver makes a root span of each query that has no parent, so a
// worker's polls would fill the app's traces. That happens whether or not the queue has `telemetry`, and the
// main entry imports no OpenTelemetry. So this uses the symbols by which its packages find each other.

const API = Symbol.for("opentelemetry.js.api.1");
const SUPPRESSED = Symbol.for("OpenTelemetry SDK Context Key SUPPRESS_TRACING");
/** Tells a worker's suppression from the app's own, which has to stay. */
const BY_WORKER = Symbol.for("drizzle-jobs.untraced");

interface Context {
  getValue(key: symbol): unknown;
  setValue(key: symbol, value: unknown): Context;
}

interface ContextManager {
  active(): Context;
  with<T>(context: Context, work: () => T): T;
}

/** Runs a worker's background work, and all that it starts, with no spans. */
export function untraced<T>(work: () => T): T {
  return withSuppression(true, work);
}

/** Runs the app's code from within that work, with spans again. */
export function traced<T>(work: () => T): T {
  return contextManager()?.active().getValue(BY_WORKER) ? withSuppression(false, work) : work();
}

function withSuppression<T>(isOn: boolean, work: () => T): T {
  const manager = contextManager();
  if (!manager) return work();
  return manager.with(manager.active().setValue(SUPPRESSED, isOn).setValue(BY_WORKER, isOn), work);
}

function contextManager(): ContextManager | undefined {
  return (globalThis as { [API]?: { context?: ContextManager } })[API]?.context;
}
