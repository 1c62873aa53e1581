#pragma once

#define UNFREED_VERSION "0.2.0"
