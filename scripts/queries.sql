-- Queries for check_duckdb.py, one on each line. `factory sql` must give DuckDB's rows, in the same
-- order if the query ends with ORDER BY. One that ends with `-- error` must fail in both, and one
-- that ends with `-- unsupported` must fail in `factory sql` alone.

-- Aggregates
select harness, model, count(*) n, avg(reward) r, sum(cost_usd) c, min(started_at) a, max(task) z from trials group by all
select harness, count(*) filter (outcome = 'passed') / count(*) rate, count_if(reward > 0) n, sum(reward > 0) m from trials group by 1
select count(*), count(), count(cost_usd) - count(*), sum(1), sum(0.1), avg(steps), count(distinct task) from trials
select sum(steps), avg(cost_usd), count_if(tied), median(steps), string_agg(task), max(run), list(task), count(*) from trials where steps < 0
select avg(case when outcome = 'passed' then 1.0 else 0.0 end) a, avg(case when outcome = 'passed' then 1 else 0.5 end) b, sum(case when tied then 0 else cost_usd end) c from trials
select harness, median(steps) m, quantile_cont(output_tokens, 0.333) c, quantile_disc(output_tokens, 0.9) d, quantile(task, 0.5) t from trials group by 1
select quantile_cont(agent_seconds, [0.1, 0.5, 0.99]) q, median(started_at) t from trials
select percentile_cont(0.9) within group (order by steps) a, percentile_disc(0.3) within group (order by output_tokens desc) b from trials
select mode(outcome), mode() within group (order by reward) from trials
select run, arg_max(trial_id, cost_usd) a, min_by(trial_id, cost_usd) filter (where reward = 1) b from trials group by run
select run, first(task order by trial_id) a, last(cause order by trial_id) b, bool_and(reward = 1) c, bool_or(reward = 1) d from trials group by run
select task, stddev(cost_usd) a, stddev_pop(steps) b, variance(steps) c, corr(steps, cost_usd) d, covar_samp(steps, reward) e from trials group by task
select corr(steps, 1) a, regr_slope(output_tokens, steps) b, regr_intercept(output_tokens, steps) c from trials
select task, string_agg(distinct harness, ', ' order by harness) a from trials group by task
select task, string_agg(steps, '-' order by trial_id) b, list(reward order by trial_id) c from trials group by task
select sum(distinct steps) a, avg(distinct steps) b, count(distinct (task, harness)) c, count(distinct cause) d from trials
select harness, outcome, count(*) n, grouping(harness) g from trials group by rollup (harness, outcome)
select harness, model, sum(steps) n from trials group by grouping sets ((harness), (model), ())
select task, sum(cost_usd) spend from trials group by task having spend > 10 and count(*) > 1 order by spend desc
select sum(steps) a, sum(steps::double) b, sum(cost_usd::int) c, sum(cost_usd) d from trials
select steps // 3 * 3 bucket, count(*) n from trials group by steps // 3 * 3 order by 1
select round(100.0 * count(*) filter (where reward = 1) / count(*), 1) || '%' rate from trials group by harness
select 'x' k, count(*) from trials where false group by all
select task, count(*) c, rank() over (order by count(*) desc) from trials group by all
select lower(harness) h, sum(steps), avg(cost_usd) from trials group by rollup(h)
select task, sqrt(avg(reward) * (1 - avg(reward)) / count(reward)) se, 1.96 * se ci, 1 - pow(1 - avg(reward), 3) from trials group by task
select median(case when steps > 3 then 1 else 0.5 end), sum(case when steps > 3 then 1 else 0.5 end), quantile_disc(case when steps > 3 then 1 else 0.5 end, 0.1) from trials
select run, string_agg(trial_id), first(trial_id) from (select * from trials order by trial_id desc) group by run

-- Numbers
select trial_id, round(1.0 * output_tokens / steps, 2), round(cost_usd * 100) / 100, (1.0 * steps)::text, round(steps * 1.0)::text, round(steps*0.25, 1) || 'x' from trials
select count(*) from trials where tied = 0
select sum(v), sum(v) * 2 from (select 1 v union all select 2.5)
select max(output_tokens / (steps - steps)), min(reward / reward), max(reward / reward), sum(reward / reward), avg(reward / reward), median(reward/reward) from trials
select 7 / 2, 7 // 2, -7 // 2, -7 % 3, 7.5 // 2, 7.5 % 2, 2 ^ 10, 2 ** 0.5, -2 ^ 2, 2 * 3 ^ 2, 1 + 2 || 'a', 2 - 3 - 4, 12 / 2 / 3, -2 * -3
select 1 / 0, -1 / 0, 0 / 0, 0 / 0 > 1, 1.5::double % 0, ln(0), sqrt(-1), null / 2, null + null
select steps // 0 from trials -- error
select steps % 0 from trials -- error
select 9223372036854775807 + steps + 1 from trials -- error
select output_tokens * 9223372036854775807 from trials -- error
select sum(9223372036854775807) from trials -- unsupported
select (output_tokens * 100000000)::int from trials -- error
select task::int from trials -- error
select 0.1 + 0.2 = 0.3, 2.5::int, -2.5::int, 2.5::double::int, 3.5::double::int, '2.5'::int, ' 3 '::int, true::int, 1.23456::decimal, 0.125::double::decimal(5, 2)
select trial_id, (steps * 0.5)::int a, (steps / 2)::int b, round(steps * 0.15, 1) c, round(cost_usd, 2) d, round(output_tokens, -2) e, round(steps / 2) f from trials
select trial_id, floor(cost_usd) a, ceil(cost_usd) b, trunc(-cost_usd) c, sign(reward - 0.5) d, abs(steps - 9) e, steps::float / 3 f from trials
select log(100), log(2, 8), log2(8), ln(1), exp(1), pow(2, -1), power(2, 70), sqrt(2), mod(7, 3), pi(), 5 & 3, 1_000, 1e3
select try_cast('x' as int), try_cast('' as int), try_cast('1e2' as int), try_cast('1.5' as double), try_cast('on' as boolean), 't'::boolean, 2::boolean, try_cast(1e30 as bigint)
select trial_id, greatest(cost_usd, reward, 0.5) a, least(cost_usd, steps) b, coalesce(cost_usd, 0) c, ifnull(reward, -1) d, nullif(steps, 3) e, if(reward = 1, 'y', 'n') f from trials
select count(*) from trials where output_tokens / (steps - steps) > 2 * 0.5 and cost_usd between 0.1 * 3 and 4
select trial_id, case when steps > 3 then output_tokens // (steps - 3) end a from trials

-- Nulls and order
select trial_id, cost_usd from trials order by cost_usd desc, trial_id
select trial_id, cause from trials order by cause nulls first, 1 desc limit 30 offset 5
select harness, cause, count(*) from trials group by all order by all
select trial_id from trials order by trial_id offset 2 rows fetch first 3 rows only
select task, max(cost_usd) top from trials group by task order by top desc limit 3
select count(*) from trials where cause not in ('timeout', null)
select count(*) from trials where task not in (select cause from trials)
select count(*) from trials where cause not in (select cause from trials where cause is not null and false)
select count(*) from trials t where cost_usd not in (select cost_usd from trials u where u.task = t.task and u.run <> t.run)
select count(*) from trials where task not in (select cause from trials) or reward = 1
select trial_id, cause in (select cause from trials where reward = 0) a from trials
select count(*) from trials where cause is distinct from 'provider' and reward is not distinct from 1
select trial_id, not reward = 1 a, reward = 1 or null b, (reward = 1) is not true c, reward = reward d, reward * 0 e from trials
select distinct on (task) task, trial_id from trials order by task, cost_usd desc, trial_id
select * from (select trial_id from trials order by trial_id desc) limit 3
select list(trial_id) from (select trial_id from trials order by trial_id desc)

-- Windows
select trial_id, row_number() over w - 2 a, rank() over w b, lag(cost_usd) over w c, lead(steps, 2, -1) over w d from trials window w as (partition by task order by cost_usd desc, trial_id)
select trial_id, ntile(7) over (order by trial_id) a, percent_rank() over (order by steps) b, cume_dist() over (order by cost_usd desc) c, dense_rank() over (order by reward) / 2 d from trials
select trial_id, avg(cost_usd) over (order by trial_id rows between 2 preceding and current row) a, sum(steps) over (order by steps) b, sum(cost_usd) over (order by trial_id rows between 1 following and 2 following) c from trials
select trial_id, median(steps) over (partition by task) a, quantile_cont(cost_usd, 0.9) over (order by trial_id rows 4 preceding) b, count_if(reward = 1) over (partition by run) c from trials
select trial_id, count(*) over (order by started_at range between interval '2 days' preceding and current row) n from trials
select trial_id, last_value(cost_usd ignore nulls) over (order by trial_id) a, nth_value(task, 2) over (order by trial_id) b, max(cost_usd) over (order by trial_id rows 3 preceding) c from trials
select harness, count(*) / sum(count(*)) over () s, rank() over (order by avg(reward) desc) r from trials group by harness
select task, trial_id from trials qualify row_number() over (partition by task order by cost_usd desc, trial_id) = 1
select trial_id, count(distinct harness) over (partition by task) a, sum(steps) filter (where reward = 1) over (partition by task) b from trials
select trial_id, step, sum(output_tokens) over (partition by trial_id order by step) total from steps

-- Joins, subqueries and set operations
select harness, tool, count(*) n, avg(exit_code) e from trials join tool_calls using (trial_id) group by all
select t.task, count(s.step) n from trials t left join steps s on s.trial_id = t.trial_id and s.role = 'tool' group by 1
select task, a.n x, b.n y from (select task, count(*) n from trials where cost_usd > 4.7 group by 1) a full join (select task, count(*) n from trials where cost_usd < 0.3 group by 1) b using (task)
select * from (select distinct task, 1 x from trials where cost_usd > 4.7) a full join (select distinct task, 2 y from trials where cost_usd < 0.3) b using (task)
select task, x, y from (select distinct task, 1 x from trials where cost_usd > 4.7) a right join (select distinct task, 2 y from trials) b using (task) order by task
select * from (select distinct task, 1 x from trials where cost_usd > 4.7) a right join (select distinct 2 y, task from trials) b using (task)
select * from (select run, task from trials) t join (select kind, run from runs) r using (run)
select * from (select run, task from trials) t natural join (select kind, run from runs) r
select run, count(*) n from trials left join runs using (run) left join steps using (trial_id) where run like '%1' group by run
select count(*) from tool_calls c join steps s on s.trial_id = c.trial_id and s.step = c.step + 1
select count(*) from trials a, trials b where a.task = b.task and a.cost_usd < b.cost_usd
select count(*) from trials t anti join tests s on s.trial_id = t.trial_id and s.status = 'failed'
select trial_id, (select count(*) from steps s where s.trial_id = t.trial_id and role = 'tool') n, (select max(cost_usd) from trials) - cost_usd d from trials t
select trial_id from trials t where cost_usd > (select avg(cost_usd) from trials u where u.task = t.task) and not exists (select 1 from tests s where s.trial_id = t.trial_id and status = 'failed')
select run, (select count_if(reward = 1) from trials t where t.run = r.run and steps < 0) a, (select count(*) + 1 from trials t where t.run = r.run and steps < 0) b from runs r
select count(*) from trials where cost_usd >= all (select cost_usd from trials where reward = 1 and cost_usd > 0)
select (select task from trials) -- error
select task from trials where reward = 1 except select task from trials where cost_usd > 4.8
select cause from trials intersect select cause from trials where steps > 3
select task from trials except all select task from trials where reward = 1 -- unsupported
select task from trials intersect all select task from trials where reward = 1 -- unsupported
select harness k, steps v from trials union select outcome, cost_usd from trials order by 1, 2
with recursive n(i) as (select 1 union all select i + 1 from n where i < 5) select i, (select count(*) from trials) c from n
select * from (values (1, 'a'), (2.5, null)) v(x, y)
select i, count(t.steps) n from range(0, 6) r(i) left join trials t on t.steps = i group by i
select * from generate_series(1, 3)
select count(*) from trials where (task, harness) in (select task, harness from trials where reward = 1)
select text from steps where trial_id = (select min(trial_id) from steps) order by step
select * from (select distinct task, 1 x from trials) t left join (select distinct task, 2 y from trials where cost_usd > 4.7) a using (task)
select task, count(*) n from (select task from trials where steps = 2) a full join (select task from trials where steps = 3) b using (task) full join (select task from trials where steps = 4) c using (task) where task <> 'x' group by task having task > 'a' order by task
select model, count(*) n from (select * from trials join steps using (trial_id)) where model_1 is null group by 1
select task, 1 a from trials where steps = 2 union all by name select 2 b, task from trials where steps = 3
with trials as (select task, reward * 2 double_reward from trials), later as (select * from trials) select * from later
select * from unnest([1, 2]) u(x), (values (3, 4))
select r.run, t.task from runs r, lateral (select task from trials where trials.run = r.run and steps = 2) t
select trial_id, (select text from steps s where s.trial_id = t.trial_id order by step desc limit 1) = '' from trials t
select trial_id, (select kind from runs r where r.run = t.run) from trials t
select trial_id, (select coalesce(sum(output_tokens), 0) from steps s where s.trial_id = t.trial_id and step > 9) from trials t
select trial_id from trials t where (select count(*) from steps s where s.trial_id = t.trial_id and step > 9) = 0
select count(*) from trials where (task, cause) not in (select task, cause from trials where reward = 0)
select trial_id, (select count(*) from trials u where u.cost_usd > t.cost_usd) from trials t -- unsupported
select (select step from steps s where s.trial_id = t.trial_id) from trials t -- error
select (select task from trials where steps = 2 order by 1 desc limit 1) a, (select task from trials where steps < 0) b, (select -steps as steps from trials where reward = 1 order by steps limit 1) c
select trial_id, (select 1 from tests s where s.trial_id = t.trial_id and status = 'failed') a from trials t

-- Names
select *, -planned as planned from runs order by planned, run
select distinct t.task from trials t join runs r on r.run = t.run order by t.task
select t.task, count(*) n from trials t join tests s on s.trial_id = t.trial_id group by t.task order by t.task desc, count(*)
select task from trials t group by task order by max(t.cost_usd) desc
SELECT Harness, COUNT(*) AS Total, "MODEL" FROM Trials AS T GROUP BY t.HARNESS, Model ORDER BY TOTAL, 1, 3
with Best as (select Task, max(Reward) as "Top Reward", min(steps) as Fewest from trials group by 1) select * from best where "top reward" = 1
select task, task, steps + 1, steps + 1, 'A', 'a', 1 as x, 2 as x from trials
select a.task, b.task, a.run, b.run from trials a join trials b on a.trial_id = b.trial_id
select kind, * from runs
select * from runs a join runs b on a.run = b.run
select * exclude (spec) replace (planned * 2 as planned) from runs
from runs
select harness, count(*) n, sum(reward) passed, passed / n rate from trials group by harness order by rate desc
select trial_id, input_tokens + output_tokens total from trials where total > 3000
select task, round(avg(reward), 2) reward, sum(steps) steps from trials group by task having avg(reward) > 0.2 and steps > 5 order by avg(reward) desc, task
select trial_id, -steps as steps from trials order by steps + 0, trial_id -- unsupported
select trial_id, -steps as steps from trials order by steps, trial_id
select trial_id, -steps as steps from trials qualify row_number() over (order by steps, trial_id) = 1
select steps % 2 as steps, count(*) n from trials group by steps
select coalesce(cause, 'none') as cause, count(*) n from trials group by cause order by cause
select date_trunc('day', started_at) as day, count(*) as count from trials group by day order by day
select task, sum(cost_usd) as cost_usd from trials group by task order by sum(cost_usd) desc
select task, count(*) n, row_number() over (order by n desc, task) r from trials group by task order by r
select distinct a.task, b.task from trials a join trials b on a.run = b.run order by a.task, b.task

-- Text
select array_to_string([1.5, 2.0], ','), list_concat([1], null), [1, 2, 3][2:-1]
select count(*) filter (text like '%lock%') a, count(*) filter (text ilike '%ERROR%') b, count(*) filter (text like '%C:\temp%') c, count(*) filter (text like '%100!%%' escape '!') d, count(*) filter (text not like '_%') e from steps
select 'a_' like 'a\_', 'a\b' like 'a\b', 'a%' like 'a\%' escape '\', 'a\' like '%\', 'abc' like 'a' || '%', 'É' ilike 'é', e'a\nb' like 'a_b'
select trial_id, concat(harness, '/', cause, cost_usd, tied) a, harness || cause b, concat_ws('|', cause, steps, started_at) c, reward::varchar d from trials
select 1e20::varchar, 1e-5::varchar, 1.50::varchar, 100::double::text, 'a' || 1.0, null || 'a', concat(null)
select trial_id, step, length(text) a, strlen(text) b, upper(left(text, 9)) c, lower(right(text, 9)) d, substr(text, -5) e, substring(text from 2 for 4) f, strpos(text, 'é') g, contains(text, 'lock') h from steps
select substr('hello', 0, 2), substr('hello', -7, 3), substr('hello', 3, -1), left('hello', -1), right('hello', -1), upper('ß'), lower('ΟΔΟΣ'), replace('ab', '', 'x'), lpad('7', 3, '0'), rpad('abc', 2, 'x'), repeat('a', 2), reverse('abc')
select trim(e' \ta\n '), trim(both 'x' from 'xax'), ltrim('xxa', 'x'), rtrim('a  '), trim('xax', 'x'), position('c' in 'abc'), instr('abc', 'z'), starts_with('abc', 'a'), ends_with('abc', ''), translate('abc', 'ab', 'x'), ascii('é'), chr(97)
select split_part('a,b', ',', 3), split_part('a,b', ',', -1), split_part('a,b', ',', 0), string_split('a,,b', ','), string_split('a b', ' ')[2], string_split('a b', ' ')[-1], len(string_split('', ','))
select word, count(*) n from (select unnest(string_split(task, '-')) word from trials) group by word
select [1, 2, 3][0], [1, 2, 3][2:3], list_sort([2, null, 1]), list_contains([1, 2], 2), array_to_string(['a', null, 'b'], ','), list_max([1, 3]), {'a': 1, 'b': 'x'}
select regexp_extract(text, 'exit (\d+)', 1) code, count(*) n from steps where regexp_matches(text, '\berror\b', 'i') or text ~ 'lock' group by 1
select regexp_replace('abab', '(a)', '\1$1'), regexp_replace('abab', 'A', '-', 'gi'), regexp_extract('abc', 'x'), regexp_extract_all('a1b22', '\d+'), regexp_split_to_array('a1b', '\d'), regexp_matches('é', '\w'), regexp_full_match('abc', 'a|abc')
select 'abc' ~ 'b', 'abc' !~ 'b', 'abc' ~* 'B', 'abc' similar to 'a%', 'abc' similar to 'a.*', regexp_matches('a&b', '[a&&b]&'), regexp_matches('<a>', '\<a\>'), regexp_matches('[', '[[\]]'), regexp_matches('a.', '.', 'l')
select regexp_matches(task, '(') from trials -- error

-- JSON
select split_part(arguments->>'command', ' ', 1) program, count(*) n from tool_calls where arguments->>'command' like '%s%' group by 1
select arguments->'options' a, arguments->'options'->>'timeout' b, json_extract_string(arguments, '$.options.paths[1]') c, json_extract(arguments, '$.command') d, count(*) n from tool_calls group by all
select avg((arguments->>'$.options.timeout')::int) a, max(json_array_length(arguments, '$.options.paths')) b, count_if(json_valid(arguments)) c from tool_calls
select '{"n": null}'->'n', '{"n": null}'->>'n', '[1, 2.50]'->>-1, '[1, 2]'->>'$[#-1]', '{"a": {"b": 1}}'->>'/a/b', '{"a.b": 1}'->>'a.b', json_keys('{"b": 1, "a": 2}'), json_type('{"a": []}', 'a'), json_exists('{"a": null}', 'a'), '{"a": 1}'::json->>'a'
select task->>'a' from trials -- error
select k, count(*) from (select unnest(json_keys(arguments)) k from tool_calls) group by 1
select j->>'a' c, count(*) from (select case when step > 1 then '{"a":1}' else 'bad' end j, step from steps) where json_valid(j) and j->>'a' like '1%' and j->>'a' <> '2' group by 1

-- Times
select interval '1' day + date '2026-01-01', interval '1 week', interval '1 day 2 hours', -interval '1 hour', interval '90' minute, '2 days'::interval, interval 1.5 hour
select d::date, count(t.trial_id) from generate_series(timestamp '2026-03-01', timestamp '2026-03-05', interval 1 day) g(d) left join trials t on t.started_at::date = d::date group by 1
select epoch(started_at - lag(started_at) over (order by started_at)) / 60, started_at::timestamp::time::text from trials
select trial_id, started_at, started_at::date a, started_at::varchar b, date_trunc('week', started_at) c, date_trunc('month', started_at::date) d, date(started_at) e, started_at::timestamp::text f from trials
select trial_id, extract(dow from started_at) a, extract(isodow from started_at) b, extract(week from started_at) c, extract(second from started_at) d, extract(millisecond from started_at) e, extract(epoch from started_at) f, date_part('doy', started_at) g, year(started_at) h, quarter(started_at) i, dayname(started_at) j, epoch_ms(started_at) k from trials
select trial_id, strftime(started_at, '%Y-%m-%d %H:%M:%S.%g %f %-d %a %b %j %U %W %V %y %I%p %c %%') a, strftime(started_at::date, '%x') b from trials
select count(*) filter (started_at >= '2026-03-05') a, count(*) filter (started_at < '2026-03-05 12:30') b, count(*) filter (started_at between date '2026-03-02' and timestamp '2026-03-09 01:00:00') c, count(*) filter (started_at::date = '2026-03-04') d, count(*) filter (started_at > '2026-03-05T00:00:00+09:00') e from trials
select count(*) filter (started_at > now() - interval '100 years') a, count(*) filter (started_at < current_date - 7) b, count(*) filter (started_at < current_timestamp - interval 1 day) c from trials
select run, max(started_at) - min(started_at) a, epoch(max(started_at) - min(started_at)) b, extract(hour from max(started_at) - min(started_at)) c, (max(started_at) - min(started_at))::varchar d, max(started_at)::date - min(started_at)::date e from trials group by run order by a
select count(*) filter (gap > interval '30 hours') a, count(*) filter (gap < interval '1 day') b, count(*) filter (gap < interval '1 month') c, avg(gap) d, max(gap) e from (select started_at - timestamptz '2026-03-01' gap from trials)
select trial_id, started_at + interval '1 month' a, started_at + to_seconds(agent_seconds) b, started_at - interval (steps) day c, started_at + steps * interval '90 minutes' d, started_at::date + 1 e, started_at::date - interval '1 hour' f from trials
select trial_id, date_diff('day', '2026-03-01 23:00'::timestamp, started_at) a, datediff('hour', started_at, timestamptz '2026-04-01') b, date_diff('week', date '2026-03-01', started_at) c, date_diff('month', started_at, date '2027-01-01') d from trials
select time_bucket(interval '5 hours', started_at) a, time_bucket(interval '1 week', started_at) b, time_bucket(interval '2 months', started_at) c from trials
select strptime('2026-04-01__18-40-08', '%Y-%m-%d__%H-%M-%S'), try_strptime('x', '%Y'), strptime('2026-04-01', '%Y-%m-%d'), to_timestamp(1.5), epoch_ms(1500), make_date(2026, 2, 3), interval '1 day' = interval '24 hours', date '2026-01-31' + interval 1 month
select trial_id, started_at at time zone 'Asia/Tokyo' a, hour(started_at at time zone 'America/New_York') b, (started_at at time zone 'UTC')::date c, hour(started_at::timestamp at time zone 'Asia/Tokyo') d from trials
