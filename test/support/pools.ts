import { onTestFinished } from "vitest";
import { appPool } from "./app-pool.js";

/** An `appPool` on either driver, closed after the test. */
export function poolOn(driver, url, size = 3) {
  const pool = appPool(driver, url, size);
  if (driver === "pg") pool.db.$client.on("error", () => {});
  onTestFinished(() => pool.db.$client.end(driver === "pg" ? undefined : { timeout: 0 }));
  return pool;
}
