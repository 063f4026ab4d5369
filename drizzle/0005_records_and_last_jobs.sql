ALTER TABLE "job_limits" ADD COLUMN "record" jsonb;--> statement-breakpoint
ALTER TABLE "job_schedules" ADD COLUMN "last_job_id" bigint;--> statement-breakpoint
ALTER TABLE "job_schedules" ADD COLUMN "skipped" jsonb;