-- Arguments: seconds, body, prefix, cycle, item_path, batch, replay_count, then header lines.
-- Sends requests for `seconds`, and stops wrk once each has its response.
-- Each @ becomes `prefix` and a counter, which wraps after `cycle` requests (0: never).
-- Each # becomes the next line of standard input.
-- If `batch` > 0, a request has that many items, of which `replay_count` are constant.
local ffi = require("ffi")
ffi.cdef([[
    typedef struct { long seconds, nanoseconds; } timespec;
    int clock_gettime(int clock, timespec *time);
    int getpid(void);
    int kill(int pid, int signal);
]])
local CLOCK_MONOTONIC, SIGINT = 1, 2
local threads, subjects, subject_index, timespec = {}, {}, 0, ffi.new("timespec")

local function read_clock()
    ffi.C.clock_gettime(CLOCK_MONOTONIC, timespec)
    return tonumber(timespec.seconds) + tonumber(timespec.nanoseconds) / 1e9
end

local function get_next_subject()
    subject_index = subject_index % #subjects + 1
    return subjects[subject_index]
end

local function count_matches(text, part)
    local match_count, index = 0, text:find(part, 1, true)
    while index do match_count, index = match_count + 1, text:find(part, index + 1, true) end
    return match_count
end

function setup(thread) table.insert(threads, thread) end

function init(arguments)
    seconds, body, prefix = tonumber(arguments[1]), arguments[2], arguments[3]
    cycle, batch = tonumber(arguments[4]), tonumber(arguments[6])
    for line in io.lines() do table.insert(subjects, line) end
    if batch > 0 then
        local items = {}
        for i = 1, batch do
            local name = (i <= tonumber(arguments[7]) and "AGAIN" or "@") .. "-" .. i
            items[i] = '{"path":"' .. arguments[5] .. '","body":' .. body:gsub("@", name) .. "}"
        end
        body = '{"requests":[' .. table.concat(items, ",") .. "]}"
    end
    head = "POST " .. wrk.path .. " HTTP/1.1\r\nHost: " .. wrk.host .. "\r\n"
    for i = 8, #arguments do head = head .. arguments[i] .. "\r\n" end
    -- wrk calls `request` once to validate it, and does not send the result.
    sent, received, created, rejected, elapsed = -1, 0, 0, 0, 0
end

local function fill_template(template, name)
    local text = template:gsub("@", name)
    return #subjects > 0 and text:gsub("#", get_next_subject) or text
end

function request()
    if sent == 0 then start_time = read_clock() end
    if elapsed >= seconds then return "" end -- The connection stays idle.
    sent = sent + 1
    local name = prefix .. (cycle > 0 and sent % cycle or sent)
    local content = fill_template(body, name)
    return fill_template(head, name) .. "Content-Length: " .. #content .. "\r\n\r\n" .. content
end

function response(status, headers, content)
    if batch > 0 then
        local new = count_matches(content, '"status":201')
        created = created + new
        if new < batch then rejected = rejected + batch - new - count_matches(content, '"status":200') end
    elseif status == 201 then
        created = created + 1
    elseif status ~= 200 then
        rejected = rejected + 1
    end
    received, elapsed = received + 1, read_clock() - start_time
    if elapsed >= seconds and received == sent then
        wrk.thread:stop()
        ffi.C.kill(ffi.C.getpid(), SIGINT) -- Wakes the main thread, which sleeps for --duration.
    end
end

function done(summary, latency)
    local thread = threads[1]
    io.write(string.format(
        '{"requests": %d, "created": %d, "errors": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f}\n',
        thread:get("received"), thread:get("created"),
        thread:get("rejected") + thread:get("sent") - thread:get("received") + summary.errors.connect,
        thread:get("elapsed"), latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
