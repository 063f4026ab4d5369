DROP INDEX "jobs_limit_running_idx";--> statement-breakpoint
DROP INDEX "jobs_fifo_holder_idx";--> statement-breakpoint
DROP INDEX "jobs_depends_on_idx";--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_ready_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_fifo_turn" bigint DEFAULT 0 NOT NULL;--> statement-breakpoint
CREATE INDEX "jobs_ready_priority_idx" ON "jobs" USING btree ("name","priority") WHERE priority <> 0 and '' || status = 'pending' and run_at <= coalesce(dj_ready_at, created_at);--> statement-breakpoint
CREATE INDEX "jobs_not_ready_idx" ON "jobs" USING btree ("name","run_at") WHERE (priority <> 0 or limit_key is not null) and '' || status = 'pending' and run_at > coalesce(dj_ready_at, created_at);--> statement-breakpoint
CREATE INDEX "jobs_ready_key_idx" ON "jobs" USING btree ("name","limit_key","priority") WHERE limit_key is not null and '' || status = 'pending' and run_at <= coalesce(dj_ready_at, created_at);--> statement-breakpoint
CREATE INDEX "jobs_fifo_marked_idx" ON "jobs" USING btree ("fifo_key") WHERE fifo_key is not null and to_review || '' is not null;--> statement-breakpoint
CREATE INDEX "jobs_few_parents_idx" ON "jobs" USING gin ("depends_on") WITH (fastupdate=off) WHERE cardinality(depends_on) <= 32;--> statement-breakpoint
CREATE INDEX "jobs_limit_running_idx" ON "jobs" USING btree ("name","locked_at") WHERE limit_key is not null and status || '' = 'processing';--> statement-breakpoint
CREATE UNIQUE INDEX "jobs_fifo_holder_idx" ON "jobs" USING btree ("fifo_key","dj_fifo_turn") WHERE fifo_key is not null and (status in ('pending', 'processing') or (status = 'failed' and block_on_failure));--> statement-breakpoint
CREATE INDEX "jobs_depends_on_idx" ON "jobs" USING btree ((status || ''),cardinality(depends_on)) WHERE depends_on is not null and (status <> 'completed' or cardinality(depends_on) > 32);