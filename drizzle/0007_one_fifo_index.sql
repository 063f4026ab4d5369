DROP INDEX "jobs_fifo_waiting_idx";--> statement-breakpoint
DROP INDEX "jobs_fifo_marked_idx";--> statement-breakpoint
DROP INDEX "jobs_fifo_holder_idx";--> statement-breakpoint
CREATE UNIQUE INDEX "jobs_fifo_holder_idx" ON "jobs" USING btree (fifo_key,(case when status in ('pending', 'processing') or (status = 'failed' and block_on_failure) then 0 when status = 'waiting' then id end)) WHERE fifo_key is not null and (status in ('pending', 'processing') or (status = 'failed' and block_on_failure) or status = 'waiting' or to_review || '' is not null);