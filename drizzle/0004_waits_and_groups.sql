ALTER TABLE "job_limits" ADD COLUMN "members" jsonb;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_waits" jsonb;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_parked" jsonb;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_inbox" jsonb;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_caller" bigint;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_call" text;--> statement-breakpoint
CREATE INDEX "jobs_caller_idx" ON "jobs" USING btree ("dj_caller","dj_call","status") WHERE dj_caller is not null;--> statement-breakpoint
CREATE INDEX "jobs_calling_idx" ON "jobs" USING btree ("id") WHERE dj_parked -> 'calls' is not null and finished_at is null;