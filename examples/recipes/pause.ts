// Pause a name's jobs on every worker, and then resume them.
import { close, db, queue } from "./setup.js";

const sendMail = queue.define<{ to: string }>("send-mail");
const worker = queue.worker(db).handle(sendMail, (job) => console.log(`Mail to ${job.payload.to}`));

await sendMail.pause(db);
await sendMail.enqueue(db, { to: "Ada" });
await worker.drain();

console.log("Resuming");
await sendMail.resume(db);
await worker.drain();
await close();

// Prints:
// Resuming
// Mail to Ada
