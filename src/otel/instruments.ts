// The counters and histograms that hooks.ts records to, created once for each meter provider.

import {
  type Attributes,
  type Counter,
  type Histogram,
  type MeterProvider,
  metrics,
} from "@opentelemetry/api";

export const SCOPE = "drizzle-jobs";

// Histogram boundaries in seconds. Those of the conventions end at 10, but jobs wait and run for
// much longer.
const SHORT = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];
const LONG = [...SHORT, 30, 60, 300, 900, 3_600];

export interface Instruments {
  sent: Counter;
  sendDuration: Histogram;
  consumed: Counter;
  wait: Histogram;
  processDuration: Histogram;
  attempts: Counter;
}

const made = new WeakMap<MeterProvider, Instruments>();

/** Call this at each use: an instrument made before the app's SDK has started records nothing. */
export function instrumentsOf(provider: MeterProvider = metrics.getMeterProvider()): Instruments {
  const known = made.get(provider);
  if (known) return known;

  const meter = provider.getMeter(SCOPE);
  const counter = (name: string, unit: string, description: string): Counter =>
    meter.createCounter(name, { unit, description });
  const seconds = (name: string, explicitBucketBoundaries: number[], description: string) =>
    meter.createHistogram(name, { unit: "s", description, advice: { explicitBucketBoundaries } });

  const instruments: Instruments = {
    sent: counter("messaging.client.sent.messages", "{message}", "Jobs given to an enqueue."),
    sendDuration: seconds("messaging.client.operation.duration", SHORT, "Time in an enqueue."),
    consumed: counter("messaging.client.consumed.messages", "{message}", "Attempts started."),
    wait: seconds("drizzle_jobs.wait.duration", LONG, "Time from when a job was due to its claim."),
    processDuration: seconds("messaging.process.duration", LONG, "Time in a handler."),
    attempts: counter("drizzle_jobs.attempts", "{attempt}", "Attempts ended, by outcome."),
  };
  made.set(provider, instruments);
  return instruments;
}

/** A job's name is its queue, which the conventions call the destination. */
export function destination(name: string): Attributes {
  return { "messaging.system": "drizzle_jobs", "messaging.destination.name": name };
}
