import { type FlowJob, FlowProducer, type Job, Queue, Worker } from "bullmq";
import { type Payload, type System, UNREACHED } from "./system.js";

// One queue for all names: a BullMQ worker reads one queue, and its jobs carry their own names.
const QUEUE = "bench";

const at = (port: number) => ({ connection: { host: "127.0.0.1", port } });

/** In a flow the children run first, so the chain's last job is the root. */
async function addFlow(port: number, name: string, payloads: Payload[]): Promise<void> {
  let children: FlowJob[] = [];
  for (const data of payloads) children = [{ name, queueName: QUEUE, data, children }];
  const producer = new FlowProducer(at(port));
  await producer.addBulk(children).finally(() => producer.close());
}

export const bullmq: System = {
  async client({ redisPort, kind }) {
    const queue = new Queue(QUEUE, at(redisPort));
    await queue.waitUntilReady();
    if (kind === "limited") await queue.setGlobalConcurrency(UNREACHED);
    return {
      add: (name, payload) => queue.add(name, payload),
      addMany: (name, payloads) => queue.addBulk(payloads.map((data) => ({ name, data }))),
      addChain: (name, payloads) => addFlow(redisPort, name, payloads),
      active: () => queue.getActiveCount(),
      remaining: () =>
        queue.getJobCountByTypes("waiting", "waiting-children", "active", "delayed", "failed"),
      progressed: async () => (await queue.getCompleted()).filter((job) => job.progress).length,
      close: () => queue.close(),
    };
  },

  async worker({ redisPort, kind }, { concurrency, progress }, handle) {
    async function processor(job: Job<Payload>): Promise<void> {
      if (progress) await job.updateProgress({ percent: 50 });
      return handle(job.data);
    }
    const worker = new Worker<Payload>(QUEUE, processor, {
      ...at(redisPort),
      ...(kind === "limited" && { limiter: { max: UNREACHED, duration: 1000 } }),
      concurrency,
      autorun: false,
    });
    await worker.waitUntilReady();
    return () => worker.run();
  },
};
