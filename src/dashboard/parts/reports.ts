// The notice that reports what a change has done. Its text comes from the change's idempotency
// record and not from the URL, so a crafted link cannot put words on the page.

import { addTo } from "../../admin/changes/select-jobs.js";
import { DONE, explainLeft } from "../../admin/diagnosis/explain.js";
import { counted } from "../../admin/format.js";
import { type Change, receiptOf } from "../changes.js";
import type { Markup, Visit } from "../visit.js";
import { notice } from "./elements.js";

export async function lastChange(visit: Visit): Promise<Markup | undefined> {
  const receipt = await receiptOf(visit, "did");
  if (!receipt) return undefined;
  const { content } = receipt;
  if ("work" in content) return report(content);
  return content.reached
    ? notice("good", "completed", `Sent "${content.message}".`)
    : notice("warn", "alert", "The message may not have been sent. See whether it shows below.");
}

export function report({ work: { action, changed, left }, found }: Change): Markup {
  const all = { ...found.left };
  addTo(all, left);
  const done = changed > 0 ? `${DONE[action]} ${counted(changed)}.` : "Nothing changed.";
  const family =
    changed > 0 && found.children > 0 && `Their children were ${DONE[action].toLowerCase()} too.`;
  const text = [done, family, explainLeft(all)];
  const isWhole = changed > 0 && Object.keys(left).length === 0;
  return notice(
    isWhole ? "good" : "info",
    isWhole ? "completed" : "alert",
    text.filter(Boolean).join(" "),
  );
}
