import type { JobStatus } from "../../schema/types.js";
import type { Style } from "./terminal.js";

export const STATUS_STYLES: Record<JobStatus, Style | undefined> = {
  pending: undefined,
  waiting: "yellow",
  processing: "cyan",
  completed: "green",
  failed: "red",
  cancelled: "dim",
};
